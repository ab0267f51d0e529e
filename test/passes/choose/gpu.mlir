// RUN: ssmc-opt %s --ssm-choose=target=cuda --split-input-file --verify-diagnostics | FileCheck %s

!u = tensor<1x4096xf32>
!modes = tensor<1x32x2xf64>

// CHECK: ssm.diagonal_conv
module attributes {ssm.autocast = "bfloat16"} {
  func.func @forward(%u: !u, %v: !modes, %x: !modes) -> !u {
    %k = ssm.vandermonde %v, %x : (!modes, !modes) -> !u
    // expected-remark @+1 {{runs as chunked (counted cost}}
    %y = ssm.long_conv %u, %k : (!u, !u) -> !u
    return %y : !u
  }
}

// -----

!u = tensor<1x4096xf32>
!modes = tensor<1x32x2xf64>

// CHECK:     ssm.long_conv
// CHECK-NOT: tensorCores
module attributes {ssm.autocast = "float16"} {
  func.func @forward(%u: !u, %v: !modes, %x: !modes) -> !u {
    %k = ssm.vandermonde %v, %x : (!modes, !modes) -> !u
    // expected-remark @+1 {{runs as fft}}
    %y = ssm.long_conv %u, %k : (!u, !u) -> !u
    return %y : !u
  }
}

// -----

!u = tensor<1x4096xf32>
!modes = tensor<1x33x2xf64>

// CHECK: ssm.long_conv {{.*}}tensorCores
module attributes {ssm.autocast = "bfloat16"} {
  func.func @forward(%u: !u, %v: !modes, %x: !modes) -> !u {
    %k = ssm.vandermonde %v, %x : (!modes, !modes) -> !u
    // expected-remark @+1 {{runs as tensor-fft}}
    %y = ssm.long_conv %u, %k : (!u, !u) -> !u
    return %y : !u
  }
}

// -----

!u = tensor<1x4096xf32>
!modes = tensor<1x32x2xf64>

// CHECK: ssm.long_conv %arg0, %0 :
module {
  func.func @forward(%u: !u, %v: !modes, %x: !modes) -> !u {
    %k = ssm.vandermonde %v, %x : (!modes, !modes) -> !u
    // expected-remark @+1 {{runs as fft (no other algorithm applies)}}
    %y = ssm.long_conv %u, %k : (!u, !u) -> !u
    return %y : !u
  }
}
