#include "mlstm_stages.h"
#include "product/cuda/hopper_gemm.h"
#include "recurrence/cuda/hopper_read.h"
#include "recurrence/cuda/hopper_states.h"

namespace ssmc::hot {

template <int Width>
constexpr auto output = cuda::hopper_read<false, false, Width, BFloat, Modes<3>, Store<float>,
                                          Moment<0>, Moment<1>, Gated>;
template <int Width>
constexpr auto keys =
    cuda::hopper_read<true, true, Width, BFloat, Modes<3>, Store<float>, Store<BFloat>>;

} // namespace ssmc::hot

SSMC_INSTANTIATE(states, cuda::hopper_states<false, BFloat, BFloat, Modes<3>>)
SSMC_INSTANTIATE(narrow_output, output<128>)
SSMC_INSTANTIATE(wide_output, output<512>)
SSMC_INSTANTIATE(narrow_keys, keys<64>)
SSMC_INSTANTIATE(wide_keys, keys<256>)
SSMC_INSTANTIATE(gated, cuda::hopper_gemm<2, 128, BFloat, Gate>)
SSMC_INSTANTIATE(wide_gated, cuda::hopper_gemm<2, 256, BFloat, Gate>)
