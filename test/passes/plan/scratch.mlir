// RUN: ssmc-opt %s --split-input-file --ssm-plan | FileCheck %s

!buffer = memref<64xf32>

// CHECK-LABEL: @in_place
// CHECK-COUNT-2: ssm.alloc {at = 0 : i64}
func.func @in_place(%x: !buffer, %y: !buffer) {
  %a = ssm.alloc : !buffer
  %b = ssm.alloc : !buffer
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 64) {
    ssm.stage "Body" sizes [64] coordinates [2] {
      %0 = ssm.load %x [1] : !buffer
      ssm.store %0, %a [1] : !buffer
      ssm.yield
    }
  }
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 64) {
    ssm.stage "Body" sizes [64] coordinates [2] {
      %0 = ssm.load %a [1] : !buffer
      ssm.store %0, %b [1] : !buffer
      ssm.yield
    }
  }
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 64) {
    ssm.stage "Body" sizes [64] coordinates [2] {
      %0 = ssm.load %b [1] : !buffer
      ssm.store %0, %y [1] : !buffer
      ssm.yield
    }
  }
  return
}

// -----

!buffer = memref<64xf32>

// A reversal would overwrite what it has yet to read. Its operand's memory is free afterwards.
// CHECK-LABEL: @reversals
// CHECK-NEXT:  ssm.alloc {at = 0 : i64}
// CHECK-NEXT:  ssm.alloc {at = 256 : i64}
// CHECK-NEXT:  ssm.alloc {at = 0 : i64}
func.func @reversals(%x: !buffer) {
  %a = ssm.alloc : !buffer
  %b = ssm.alloc : !buffer
  %c = ssm.alloc : !buffer
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 64) {
    ssm.stage "Body" sizes [64] coordinates [2] {
      %0 = ssm.load %x [1] : !buffer
      ssm.store %0, %a [1] : !buffer
      ssm.yield
    }
  }
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 64) {
    ssm.stage "Body" sizes [64] coordinates [2] {
      %0 = ssm.load %a [-1] {offset = 63} : !buffer
      ssm.store %0, %b [1] : !buffer
      ssm.yield
    }
  }
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 64) {
    ssm.stage "Body" sizes [64] coordinates [2] {
      %0 = ssm.load %b [-1] {offset = 63} : !buffer
      ssm.store %0, %c [1] : !buffer
      ssm.yield
    }
  }
  return
}

// -----

!buffer = memref<64xf32>

// CHECK-LABEL: @read_again_later
// CHECK-NEXT:  ssm.alloc {at = 0 : i64}
// CHECK-NEXT:  ssm.alloc {at = 256 : i64}
func.func @read_again_later(%x: !buffer, %y: !buffer) {
  %a = ssm.alloc : !buffer
  %b = ssm.alloc : !buffer
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 64) {
    ssm.stage "Body" sizes [64] coordinates [2] {
      %0 = ssm.load %x [1] : !buffer
      ssm.store %0, %a [1] : !buffer
      ssm.yield
    }
  }
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 64) {
    ssm.stage "Body" sizes [64] coordinates [2] {
      %0 = ssm.load %a [1] : !buffer
      ssm.store %0, %b [1] : !buffer
      ssm.yield
    }
  }
  ssm.launch.map (c0 = 1, c1 = 1, c2 = 64) {
    ssm.stage "Body" sizes [64] coordinates [2] {
      %0 = ssm.load %a [1] : !buffer
      ssm.store %0, %y [1] : !buffer
      ssm.yield
    }
  }
  return
}
