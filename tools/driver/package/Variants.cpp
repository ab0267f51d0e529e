// The programs of one graph may differ in what backward reads, in the gradients that it finds, in
// their checks, and in whether a write is an update or a patch.
#include "tools/driver/package/Variants.h"

#include "runtime/core/Failure.h"

#include "llvm/ADT/Sequence.h"

namespace ssmc {
namespace {

const Argument *find(const std::vector<Argument> &arguments, Role role, const std::string &name) {
  const auto found = llvm::find_if(
      arguments, [&](const Argument &each) { return each.role == role && each.name == name; });
  return found == arguments.end() ? nullptr : &*found;
}

/// Stands in a variant for an argument that only others have.
Argument standIn(Argument other, Variant &variant) {
  if (other.role == Role::Status)
    variant.cleared.emplace(other.role, other.name);
  if (isWeight(other) || other.role == Role::Seed || other.role == Role::Status)
    return other;
  const Argument *input = find(variant.program.forward.arguments, Role::Input, other.name);
  variant.optional.emplace(other.role, other.name);
  if (input && other.role == Role::Input)
    return *input;
  if (!input || isUnused(*input) || other.role != Role::Gradient) {
    other.shape = {{0}};
    other.strides = {{1}};
    return other;
  }
  variant.cleared.emplace(other.role, other.name);
  // It is dense, with its axes in the same order as elsewhere.
  auto axes = llvm::to_vector(llvm::reverse(llvm::seq(input->shape.size())));
  if (other.strides.size() == axes.size())
    std::ranges::stable_sort(axes, {}, [&](size_t axis) { return other.strides[axis].value; });
  other.shape = other.strides = input->shape;
  Arithmetic arithmetic(variant.program.formulas);
  for (Number elements{1}; const size_t axis : axes)
    other.strides[axis] = std::exchange(elements, arithmetic.multiply(elements, other.shape[axis]));
  return other;
}

/// Checks that two variants' arguments can be one member of a struct.
void requireAlike(const Argument &a, const Argument &b, const std::string &path) {
  if (a.dtype != b.dtype || a.kind != b.kind)
    throw Failure(path, "the dtype or kind of '" + labelOf(a) + "' depends on the sizes",
                  "a member of a C struct has one type; export the graph with narrower bounds");
  const auto isFixed = [](Number number) { return number.formula < 0; };
  if (isWeight(a) &&
      !(llvm::all_of(llvm::concat<const Number>(b.shape, b.strides), isFixed) && sameLayout(a, b)))
    throw Failure(path, "the shape of the " + a.kind + " '" + a.name + "' depends on the sizes",
                  "a library's weights have fixed shapes; pass the tensor to the model as an "
                  "argument, or fix its sizes with --sizes");
}

void alignEntries(std::vector<Variant> &variants, bool forward, const std::string &path) {
  std::vector<Argument> all;
  std::map<std::pair<Role, std::string>, int64_t> positions;
  for (const Variant &variant : variants)
    for (const Argument &argument : variant.entry(forward).arguments) {
      const auto [known, isNew] = positions.try_emplace({argument.role, argument.name}, all.size());
      if (isNew)
        all.push_back(argument);
      requireAlike(all[known->second], argument, path);
    }

  for (Variant &variant : variants) {
    Entry &entry = forward ? variant.program.forward : *variant.program.backward;
    for (LaunchRecord &launch : entry.launches)
      for (Address &address : launch.buffers)
        if (address.space == Address::Space::Argument) {
          const Argument &argument = entry.arguments[address.argument];
          address.argument = positions.at({argument.role, argument.name});
        }
    std::vector<Argument> aligned;
    for (const Argument &argument : all) {
      const Argument *own = find(entry.arguments, argument.role, argument.name);
      aligned.push_back(own ? *own : standIn(argument, variant));
    }
    entry.arguments = std::move(aligned);
  }
}

} // namespace

void alignArguments(std::vector<Variant> &variants, const std::string &path) {
  if (variants.front().program.sizes.empty())
    return;
  alignEntries(variants, /*forward=*/true, path);
  if (llvm::none_of(variants,
                    [](const Variant &each) { return each.program.backward.has_value(); }))
    return;
  for (Variant &variant : variants)
    if (!variant.program.backward)
      variant.program.backward.emplace();
  alignEntries(variants, /*forward=*/false, path);
}

bool isUnused(const Argument &argument) { return argument.shape == std::vector<Number>{{0}}; }

} // namespace ssmc
