// The kernels of the chunkwise mLSTM.

def MlstmShape : Problem<"MlstmShape", ["batch", "heads", "length", "depth", "width", "chunk"]>;
def SequenceOp : BufferArgumentOp<"sequence", "ssmc::Sequence", ["batch", "head", "step"]>;

class Sequences<list<string> names> {
  list<Slot> slots = !foreach(name, names, Slot<"sequence", name>) # [Gives<"gates", 3>];
}

def MlstmStabiliserLaunch : LaunchOp<"recurrence", "mlstm_stabiliser", (ins FloatSums:$element),
                                     Extents, [Gives<"gates", 2>, Takes<"store">]>;

class StatesLaunch<string kernel>
    : LaunchOp<"recurrence", kernel, (ins BoolAttr:$reverse), MlstmShape,
               Sequences<["keys", "values", "initial", "states"]>.slots>;
def MlstmStatesLaunch : StatesLaunch<"mlstm_states">;
def HopperStatesLaunch : StatesLaunch<"hopper_states">;

// Only a GPU's kernels take `paddedWidth`, which is the power of two that holds a row.
class ReadLaunch<string kernel>
    : LaunchOp<"recurrence", kernel,
               (ins BoolAttr:$keys, BoolAttr:$reverse, OptionalAttr<I64Attr>:$paddedWidth),
               MlstmShape,
               Sequences<["a", "b", "c", "own", "states"]>.slots # [Takes<"finish", -1>, Phases]>;
def MlstmReadLaunch : ReadLaunch<"mlstm_read">;
def HopperReadLaunch : ReadLaunch<"hopper_read">;
