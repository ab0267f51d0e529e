// The kernels of attention. common/attention.h describes their arguments.

def AttentionShape : Problem<"AttentionShape",
                             ["batch", "heads", "key_heads", "queries", "keys", "depth", "width"]>;

// Only a GPU's kernels take `features`, which is the power of two that holds a head.
class AttentionLaunchOp<string kernel, list<string> sequences>
    : LaunchOp<"attention", kernel,
               (ins BoolAttr:$biased, BoolAttr:$drops, OptionalAttr<I64Attr>:$features),
               AttentionShape,
               !foreach(name, ["q", "k", "v", "bounds"] # sequences, Slot<"sequence", name>) #
                   [Gives<"scores", 2>],
               (ins F64Attr:$scale)>;

def AttentionLaunch : AttentionLaunchOp<"attention", ["y", "totals"]>;
def AttentionBackwardLaunch
    : AttentionLaunchOp<"attention_backward", ["totals", "dy", "offsets", "dq", "dk", "dv"]>;
