// Bit `s` of `unique` makes score `s` give -1 for a tie.
def SearchLaunch
    : LaunchOp<"search", "search", (ins FloatSums:$element, I64Attr:$unique),
               Problem<"SearchShape", ["batch", "queries", "codes", "depth"]>,
               [Gives<"queries">, Gives<"codes">, Slot<"stage", "score", "One", 1>,
                Takes<"store", -1>]>;
