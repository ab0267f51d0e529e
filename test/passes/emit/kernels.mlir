// RUN: ssmc-opt %s --split-input-file --ssm-fuse --ssm-plan --ssm-emit -o /dev/null \
// RUN:   | FileCheck %s -DTARGET=cpu
// RUN: ssmc-opt %s --split-input-file --ssm-fuse=target=cuda --ssm-plan --ssm-emit=target=cuda \
// RUN:   -o /dev/null | FileCheck %s -DTARGET=cuda

// What is constant along a run is read before it. Shapes appear only in the launch.
// CHECK:      #include "pointwise/[[TARGET]]/map.h"
// CHECK:      const Index at0 = c1 * stride0 + c2;
// CHECK:      const auto x0 = ssmc::read(run, from0 + at0);
// CHECK:      const float t1 = ssmc::widen(from1[at1]);
// CHECK:      SSMC_EACH (v, run) {
// CHECK:      = ssmc::mul(t0, t1);
// CHECK-NEXT: = ssmc::sub(t2, (-0.5F));
// CHECK-NEXT: = ssmc::mul(t3, k0);
// CHECK-NEXT: y0.set(v, t4);
// CHECK:      return ssmc::[[TARGET]]::map(
// CHECK:      map_0 ints [1, 5, 37, 37] reals [0.25]
!rows = tensor<5x37xf32>
func.func @forward(%x: !rows, %gain: tensor<5xf32>) -> !rows {
  %gains = ssm.arrange %gain [0] : (tensor<5xf32>) -> !rows
  %shift = ssm.constant -0.5 : !rows
  %scale = ssm.constant 0.25 {runtime} : !rows
  %0 = ssm.mul %x, %gains : !rows
  %1 = ssm.sub %0, %shift : !rows
  %2 = ssm.mul %1, %scale : !rows
  return %2 : !rows
}

// -----

// Launches that differ only in their sizes share a kernel; another type needs another.
// CHECK:      // forward:
// CHECK-NEXT: map_0 ints [1, 1, 6]
// CHECK-NEXT: map_0 ints [1, 1, 900]
// CHECK-NEXT: map_1 ints [1, 1, 7]
func.func @forward(%a: tensor<6xf32>, %b: tensor<30x30xf32>, %c: tensor<7xf64>)
    -> (tensor<6xf32>, tensor<30x30xf32>, tensor<7xf64>) {
  %0 = ssm.exp %a : tensor<6xf32>
  %1 = ssm.exp %b : tensor<30x30xf32>
  %2 = ssm.exp %c : tensor<7xf64>
  return %0, %1, %2 : tensor<6xf32>, tensor<30x30xf32>, tensor<7xf64>
}

// -----

// The user's text stays in a comment, and the module's name becomes an identifier.
// CHECK:      // kernel layer_0_gr_e_map_0
// CHECK-NEXT: {{^}}// model.py:7: y = x.exp() #error ends in a backslash{{$}}
// CHECK-NEXT: #include
func.func @forward(%x: tensor<6xf32>) -> tensor<6xf32> {
  %0 = ssm.exp %x : tensor<6xf32> loc(fused<[
      "y = x.exp()\n#error ends in a backslash \\ ", "0.größe", "aten.exp.default"]>["model.py":7:0])
  return %0 : tensor<6xf32>
}

// -----

// A sum of halves is rounded whether it is stored or only used.
// CHECK:      t2 = ssmc::widen(ssmc::narrow<ssmc::BFloat>(ssmc::add(t0, t1)));
// CHECK-NEXT: t3 = t2 < t1;
func.func @forward(%a: tensor<6xbf16>, %b: tensor<6xbf16>) -> tensor<6xi1> {
  %0 = ssm.add %a, %b : tensor<6xbf16>
  %1 = ssm.less %0, %b : (tensor<6xbf16>, tensor<6xbf16>) -> tensor<6xi1>
  return %1 : tensor<6xi1>
}
