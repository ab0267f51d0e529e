#include "dialect/core/Port.h"

namespace mlir::ssm {
namespace {

constexpr StringLiteral portAttribute = "ssm.port";
constexpr std::array<StringLiteral, 12> roleNames{
    "input",     "seed",   "output",           "update",           "rebind",   "patch",
    "positions", "status", "output_cotangent", "update_cotangent", "gradient", "saved"};
constexpr std::array<std::pair<StringLiteral, int64_t Port::*>, 2> numberFields{
    {{"storage", &Port::storage}, {"family", &Port::family}}};
constexpr std::array<std::pair<StringLiteral, bool Port::*>, 4> flagFields{
    {{"requires_grad", &Port::requiresGrad},
     {"complex", &Port::complex},
     {"feeds_gradient", &Port::feedsGradient},
     {"transient", &Port::transient}}};

Port parse(DictionaryAttr fields, Type type, Role role, std::string name) {
  Port port{role, std::move(name)};
  port.shape = Shape(shapeOf(type));
  if (!fields)
    fields = DictionaryAttr::get(type.getContext());
  if (auto text = fields.getAs<StringAttr>("role"))
    port.role = Role(llvm::find(roleNames, text.getValue()) - roleNames.begin());
  if (auto text = fields.getAs<StringAttr>("name"))
    port.name = text.str();
  if (auto text = fields.getAs<StringAttr>("kind"))
    port.kind = text.str();
  for (auto [key, member] : numberFields)
    if (auto number = fields.getAs<IntegerAttr>(key))
      port.*member = number.getInt();
  if (auto offset = fields.getAs<IntegerAttr>("offset"))
    port.offset = offset.getInt();
  if (auto numbers = fields.getAs<DenseI64ArrayAttr>("shape"))
    port.shape = Shape(asExtents(numbers));
  auto strides = fields.getAs<DenseI64ArrayAttr>("strides");
  port.strides = strides ? Strides(asExtents(strides)) : denseStrides(port.shape);
  for (auto [key, member] : flagFields)
    port.*member = fields.contains(key);
  return port;
}

bool isValidField(StringRef key, Attribute value) {
  if (key == "role")
    return isa<StringAttr>(value) &&
           llvm::is_contained(roleNames, cast<StringAttr>(value).getValue());
  if (key == "name" || key == "kind")
    return isa<StringAttr>(value);
  if (key == "shape" || key == "strides")
    return isa<DenseI64ArrayAttr>(value);
  if (key == "offset" || llvm::is_contained(llvm::make_first_range(numberFields), key))
    return isa<IntegerAttr>(value) && cast<IntegerAttr>(value).getType().isSignlessInteger(64);
  return llvm::is_contained(llvm::make_first_range(flagFields), key) && isa<UnitAttr>(value);
}

DictionaryAttr withPort(DictionaryAttr attributes, const Port &port, MLIRContext *context) {
  NamedAttrList all(attributes);
  all.set(portAttribute, port.attribute(context));
  return all.getDictionary(context);
}

} // namespace

LogicalResult verifyPort(Operation *function, Type type, NamedAttribute attribute) {
  if (attribute.getName() != portAttribute)
    return success();
  auto fields = dyn_cast<DictionaryAttr>(attribute.getValue());
  if (!fields || !isa<RankedTensorType, MemRefType>(type))
    return function->emitOpError("needs each port to be a dictionary on a tensor or a buffer");
  for (NamedAttribute field : fields)
    if (!isValidField(field.getName(), field.getValue()))
      return function->emitOpError("has a port with an unknown field or value: ")
             << field.getName().getValue() << " = " << field.getValue();
  Port port = parse(fields, type, Role::Input, "");
  if (port.strides.size() != port.shape.size())
    return function->emitOpError("needs one stride for each axis of port '") << port.name << "'";
  // A buffer is flat, so there the port alone gives the shape.
  if (auto tensor = dyn_cast<RankedTensorType>(type);
      tensor && shapeOf(tensor) != ArrayRef(port.shape))
    return function->emitOpError("gives port '") << port.name << "' another shape than its tensor";
  return success();
}

Extent Port::span() const {
  Extent span = 1;
  for (auto [size, stride] : llvm::zip_equal(shape, strides))
    span += (size - 1) * stride;
  return span;
}

Port Port::as(Role other) const {
  Port port = dense(other, name, shape, complex);
  port.strides = denseStrides(shape, layoutOrder(shape, strides));
  return port;
}

DictionaryAttr Port::attribute(MLIRContext *context) const {
  Builder b(context);
  NamedAttrList fields;
  fields.set("role", b.getStringAttr(roleNames[size_t(role)]));
  fields.set("name", b.getStringAttr(name));
  fields.set("shape", b.getDenseI64ArrayAttr(stored(shape)));
  if (strides != denseStrides(shape))
    fields.set("strides", b.getDenseI64ArrayAttr(stored(strides)));
  if (offset != 0)
    fields.set("offset", b.getI64IntegerAttr(offset.stored()));
  if (!kind.empty())
    fields.set("kind", b.getStringAttr(kind));
  for (auto [key, member] : numberFields)
    if (this->*member != Port().*member)
      fields.set(key, b.getI64IntegerAttr(this->*member));
  for (auto [key, member] : flagFields)
    if (this->*member)
      fields.set(key, b.getUnitAttr());
  return fields.getDictionary(context);
}

Port argumentPort(func::FuncOp function, unsigned index) {
  return parse(function.getArgAttrOfType<DictionaryAttr>(index, portAttribute),
               function.getArgumentTypes()[index], Role::Input, "arg" + std::to_string(index));
}

Port argumentPort(BlockArgument argument) {
  return argumentPort(cast<func::FuncOp>(argument.getOwner()->getParentOp()),
                      argument.getArgNumber());
}

Port resultPort(func::FuncOp function, unsigned index) {
  return parse(function.getResultAttrOfType<DictionaryAttr>(index, portAttribute),
               function.getResultTypes()[index], Role::Output, "result" + std::to_string(index));
}

SignatureEdit::SignatureEdit(func::FuncOp function) : function(function) {
  function.getAllArgAttrs(arguments);
  function.getAllResultAttrs(results);
}

SignatureEdit::~SignatureEdit() {
  Operation *exit = function.front().getTerminator();
  exit->insertOperands(exit->getNumOperands(), added);
  function.setFunctionType(FunctionType::get(
      function.getContext(), function.front().getArgumentTypes(), exit->getOperandTypes()));
  function.setAllArgAttrs(arguments);
  function.setAllResultAttrs(results);
}

Value SignatureEdit::addArgument(Type type, const Port &port) {
  arguments.push_back(withPort({}, port, type.getContext()));
  return function.front().addArgument(type, function.getLoc());
}

void SignatureEdit::addResult(Value value, const Port &port) {
  results.push_back(withPort({}, port, value.getContext()));
  added.push_back(value);
}

void SignatureEdit::setArgumentPort(unsigned index, const Port &port) {
  arguments[index] = withPort(arguments[index], port, function.getContext());
}

void SignatureEdit::setResultPort(unsigned index, const Port &port) {
  results[index] = withPort(results[index], port, function.getContext());
}

Value addArgument(func::FuncOp function, Type type, const Port &port) {
  return SignatureEdit(function).addArgument(type, port);
}

void addResult(func::FuncOp function, Value value, const Port &port) {
  SignatureEdit(function).addResult(value, port);
}

void eraseResults(func::FuncOp function, unsigned begin, unsigned end) {
  function.front().getTerminator()->eraseOperands(begin, end - begin);
  (void)function.eraseResults(llvm::BitVector(function.getNumResults()).set(begin, end));
}

void eraseArgumentsIf(func::FuncOp function, function_ref<bool(BlockArgument)> erases) {
  llvm::BitVector erased;
  for (BlockArgument argument : function.getArguments())
    erased.push_back(erases(argument));
  (void)function.eraseArguments(erased);
}

func::FuncOp createFunction(OpBuilder &builder, Location location, StringRef name) {
  auto function = func::FuncOp::create(builder, location, name, builder.getFunctionType({}, {}));
  OpBuilder body = OpBuilder::atBlockEnd(function.addEntryBlock());
  func::ReturnOp::create(body, location);
  return function;
}

} // namespace mlir::ssm
