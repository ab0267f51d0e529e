#include "frontend/import/Node.h"

namespace mlir::ssm::importer {
namespace {

constexpr int64_t maxElements = int64_t(1) << 40, maxRank = 32;

std::string describe(ArrayRef<Extent> shape) {
  return llvm::formatv("[{0}]", llvm::map_range(shape, std::mem_fn(&Extent::hint)));
}

/// Bool, integer, float, complex.
int categoryOf(Type element) {
  return element.isInteger(1) ? 0 : element.isInteger() ? 1 : isa<FloatType>(element) ? 2 : 3;
}

/// The smallest type that holds two of one category.
Type join(Type a, Type b) {
  if (a == b || bytesOf(a) != bytesOf(b))
    return bytesOf(a) > bytesOf(b) ? a : b;
  return dtypeNamed(a.getContext(), isHalf(a) ? "float32" : "int16");
}

} // namespace

Recorded Recorded::parse(const Json &json, MLIRContext *context) {
  Recorded value{dtypeNamed(context, json["dtype"].text()), json["shape"].extents(),
                 json["strides"].extents(), json["offset"].extent(), json["storage"].integer()};
  if (!value.element)
    json["dtype"].fail("ssmc has no dtype \"" + json["dtype"].text() + "\"");
  if (value.shape.size() > maxRank)
    json["shape"].fail("has more than " + Twine(maxRank) + " dimensions");
  if (value.strides.size() != value.shape.size())
    json["strides"].fail("needs one stride for each dimension of the shape");
  if (value.offset < 0)
    json["offset"].fail("lies before the start of its storage");
  double count = 1, reach = double(value.offset.hint());
  for (auto [size, stride] : llvm::zip_equal(value.shape, value.strides)) {
    if (size.hint() < 0 || stride.hint() < 0)
      json.fail("has a negative size or stride");
    count *= double(std::max<int64_t>(size.hint(), 1));
    reach += double(size.hint()) * double(stride.hint());
  }
  if (std::max(count, reach) > maxElements)
    json.fail("spans more than 2^40 elements");
  return value;
}

void Scope::define(const Json &name, Value value) {
  if (value && isInexact(elementOf(value)) && watched.contains(name.text()))
    value = WatchOp::create(builder, value.getLoc(), value);
  if (!defined.try_emplace(name.text(), value).second)
    name.fail("\"" + name.text() + "\" is defined twice");
  if (value)
    names.try_emplace(value, name.text());
}

Node::Node(Json json, Scope &scope, OpSite site)
    : json(std::move(json)), scope(scope), site(site), noGrad(this->json.flagOr("no_grad")) {
  auto [space, rest] = this->json["op"].text().split('.');
  StringRef base = rest.split('.').first;
  // Python's operators are in place with an "i", as __ilshift__ is.
  inPlace = base.ends_with("__") ? base.starts_with("__i") : base.consume_back("_");
  name = (space + "." + base).str();
}

void Node::refuse(const Twine &what, const Twine &advice) const {
  throw Unsupported{site.location, ("cannot compile " + json["op"].text() + " " + what).str(),
                    advice.str()};
}

void Node::require(bool holds, const Twine &what) const {
  if (!holds)
    json.fail(json["op"].text() + " needs " + what);
}

Extent Node::bounded(Extent number, Extent lowest) const {
  require(number >= lowest && number.hint() <= maxElements,
          "a number from " + Twine(lowest.hint()) + " to 2^40 where it has " +
              Twine(number.hint()));
  return number;
}

bool Node::isEmpty(const Json &reference) const {
  auto found = scope.defined.find(reference.textOr("tensor"));
  return found != scope.defined.end() && !found->second;
}

Term Node::held(const Json &reference) const {
  StringRef name = reference["tensor"].text();
  auto found = scope.defined.find(name);
  if (found == scope.defined.end())
    reference.fail("\"" + name + "\" is not an input or the result of an earlier node");
  if (!found->second)
    refuse("on a tensor with no elements", "leave the op out where the tensor is empty");
  return site(found->second);
}

Term Node::tensor(const Json &reference) const {
  return noGrad ? detach(held(reference)) : held(reference);
}

Term Node::tensorOfRank(StringRef key, int64_t lowest, int64_t highest) const {
  Term x = tensor(key);
  require(x.rank() >= lowest && x.rank() <= highest,
          "another rank for \"" + key + "\" than that of " + describe(x.shape()));
  return x;
}

Recorded Node::result(unsigned index) const {
  std::vector<Json> names = json["results"].items();
  require(index < names.size(), "more results");
  return scope.recorded(names[index].text());
}

Type Node::arithmetic() const {
  Type element = result().element;
  // A given result may have any dtype: the op still computes in that of its operands.
  if (inPlace || has("out")) {
    Type common;
    for (StringRef key : {"other", "exponent", "tensor1", "tensor2"})
      if (Type pair = has(key) ? promoted("self", key) : Type())
        common = !common || categoryOf(pair) > categoryOf(common) ? pair
                 : categoryOf(pair) == categoryOf(common)         ? join(pair, common)
                                                                  : common;
    bool makesFloats = name == "aten.atan2" || (name == "aten.div" && !has("rounding_mode"));
    if (common && (isInexact(common) || !makesFloats))
      element = common;
  }
  return isHalf(element) ? accumulatorType(element) : element;
}

Term Node::operand(StringRef key, Type element, ArrayRef<Extent> shape) const {
  Json value = arg(key);
  if (value.has("tensor"))
    return broadcast(tensor(value).to(element), shape);
  if (value.isFormula()) {
    // Constants are doubles, so an integer beyond their precision comes in two parts.
    if (value.isInteger() && element.isInteger() && !element.isInteger(1)) {
      constexpr int64_t exact = int64_t(1) << 53, base = int64_t(1) << 30;
      if (Extent whole = value.extent(); whole > exact || whole < -exact) {
        Type wide = site.builder->getI64Type();
        auto part = [&](Extent each) { return site.runtimeConstant(shape, wide, each); };
        return (part(whole / base) * double(base) + part(whole % base)).to(element);
      }
    }
    return site.runtimeConstant(shape, element, value.real());
  }
  // Constants are doubles. The largest integer is kept too: it is a common fill value.
  if (value.isInteger() && element.isInteger() && value.integer() != INT64_MAX &&
      (long double)value.integer() != (long double)double(value.integer()))
    refuse("with the integer " + Twine(value.integer()), "pass integers above 2^53 as tensors");
  return site.constant(shape, element, value.number());
}

Type Node::promoted(StringRef first, StringRef second) const {
  // Within a category, a tensor outranks one of rank zero, which outranks a number.
  auto describe = [&](StringRef key) -> std::pair<Type, int> {
    Json value = arg(key);
    if (value.has("tensor"))
      return {held(value).element(), held(value).rank() > 0 ? 2 : 1};
    StringRef name = value.isBool()         ? "bool"
                     : value.isInteger()    ? "int64"
                     : value.has("complex") ? "complex64"
                                            : "float32";
    return {dtypeNamed(site.location.getContext(), name), 0};
  };
  auto [a, aRank] = describe(first);
  auto [b, bRank] = describe(second);
  if (categoryOf(a) == categoryOf(b))
    return aRank == bRank ? join(a, b) : aRank > bRank ? a : b;
  Type higher = categoryOf(a) > categoryOf(b) ? a : b;
  return a.isF64() || b.isF64() ? inDoubles(higher) : higher;
}

int64_t Node::axis(int64_t axis, int64_t rank) const {
  require(axis >= -rank && axis < rank,
          "an axis of a tensor of rank " + Twine(rank) + " where it has " + Twine(axis));
  return axis < 0 ? axis + rank : axis;
}

Axes Node::axes(StringRef key, int64_t rank) const {
  Axes all;
  if (rank == 0) // PyTorch lets axis 0 of a scalar stand for nothing.
    return all;
  for (int64_t given : arg(key).isList() ? arg(key).integers() : Axes{arg(key).integer()}) {
    require(!llvm::is_contained(all, axis(given, rank)), "distinct axes");
    all.push_back(axis(given, rank));
  }
  return all;
}

Term Node::broadcast(Term x, ArrayRef<Extent> shape) const {
  bool fits = x.shape().size() <= shape.size() &&
              llvm::equal(x.shape(), shape.take_back(x.rank()),
                          [](Extent from, Extent to) { return from == 1 || isEqual(from, to); });
  if (!fits)
    require(false, "to broadcast " + describe(x.shape()) + " to " + describe(shape));
  return x.broadcast(shape);
}

Term Node::reshape(Term x, ArrayRef<Extent> shape) const {
  if (!isEqual(countOf(x), countOf(shape)))
    require(false, "a value of shape " + describe(shape) + " but has " + describe(x.shape()));
  return x.reshape(shape);
}

Term Node::random() const {
  if (has("generator"))
    refuse("with its own torch.Generator", "use the default generator and torch.manual_seed");
  Type index = site.builder->getI64Type();
  if (!scope.seed)
    scope.seed = addArgument(scope.function, tensorType({}, index), {Role::Seed, "seed"});
  Shape shape = result().shape;
  Term places = site.iota(countOf(shape), 0).reshape(shape);
  if (scope.step) {
    Term step = site(scope.step);
    places = places + (step * step.likeRuntime(countOf(shape))).broadcast(shape);
  }
  return site.infer<RandomOp>(site(scope.seed).broadcast(shape),
                              site.constant(shape, index, double(scope.streams++), true), places);
}

Term Node::when() const {
  return json.has("when") ? reshape(tensor(json["when"]), {}).to(site.builder->getI1Type())
                          : Term();
}

void Node::check(Term holds, const Twine &message, CheckKind kind) const {
  if (Term taken = when())
    holds = onlyIf(taken, holds.min(allAxes(holds.rank())), 1);
  CheckOp::create(*site.builder, site.location, holds, message.str(), kind == CheckKind::Guard,
                  kind == CheckKind::Bounds);
}

void Node::assign(StringRef key, Term value, bool tracked) const {
  Term target = held(arg(key));
  value = reshape(value.to(target.element()), target.shape());
  AssignOp::create(*site.builder, site.location, tracked ? target : detach(target), value);
}

} // namespace mlir::ssm::importer
