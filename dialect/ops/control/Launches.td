def ExchangeLaunch
    : LaunchOp<"control", "exchange", (ins), NoProblem,
               [Slot<"pointer", "ready">, Slot<"pointer", "from">, Slot<"pointer", "to">],
               (ins I64Attr:$number)>;
