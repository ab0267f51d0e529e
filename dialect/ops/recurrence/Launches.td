// The kernels of the chunkwise mLSTM.

def MlstmShape : Problem<"MlstmShape", ["batch", "heads", "length", "depth", "width", "chunk"]>;
def SequenceOp : BufferArgumentOp<"sequence", "ssmc::Sequence", ["batch", "head", "step"]>;

class Sequences<list<string> names> {
  list<Slot> slots = !foreach(name, names, Slot<"sequence", name>) # [Gives<"gates", 3>];
}

def MlstmStabiliserLaunch : LaunchOp<"recurrence", "mlstm_stabiliser", (ins FloatSums:$element),
                                     Extents, [Gives<"gates", 2>, Takes<"store">]>;
def MlstmStatesLaunch : LaunchOp<"recurrence", "mlstm_states", (ins BoolAttr:$reverse), MlstmShape,
                                 Sequences<["keys", "values", "initial", "states"]>.slots>;
// Only a GPU's kernel takes `paddedWidth`, which is the power of two that holds a row.
def MlstmReadLaunch
    : LaunchOp<"recurrence", "mlstm_read",
               (ins BoolAttr:$keys, BoolAttr:$reverse, OptionalAttr<I64Attr>:$paddedWidth),
               MlstmShape,
               Sequences<["a", "b", "c", "own", "states"]>.slots # [Takes<"finish", -1>, Phases]>;
