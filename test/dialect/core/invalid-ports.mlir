// RUN: ssmc-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{needs each port to be a dictionary on a tensor or a buffer}}
func.func private @not_a_dictionary(tensor<4xf32> {ssm.port = "x"})

// -----

// expected-error @+1 {{needs each port to be a dictionary on a tensor or a buffer}}
func.func private @not_a_tensor(f32 {ssm.port = {}})

// -----

// expected-error @+1 {{has a port with an unknown field or value: require_grad}}
func.func private @misspelled_field(tensor<4xf32> {ssm.port = {require_grad}})

// -----

// expected-error @+1 {{has a port with an unknown field or value: role = "weight"}}
func.func private @unknown_role(tensor<4xf32> {ssm.port = {role = "weight"}})

// -----

// expected-error @+1 {{has a port with an unknown field or value: storage}}
func.func private @wrong_type_of_field(tensor<4xf32> {ssm.port = {storage = "a"}})

// -----

// expected-error @+1 {{needs one stride for each axis of port 'x'}}
func.func private @too_many_strides(tensor<4xf32> {ssm.port = {name = "x", strides = array<i64: 4, 1>}})

// -----

// expected-error @+1 {{gives port 'y' another shape than its tensor}}
func.func private @result() -> (tensor<4xf32> {ssm.port = {name = "y", shape = array<i64: 5>}})
