#include "mlstm_stages.h"
#include "recurrence/cuda/mlstm_read.h"
#include "recurrence/cuda/mlstm_states.h"

namespace ssmc::hot {

template <int Width>
constexpr auto output = cuda::mlstm_read<false, false, Width, BFloat, Modes<3>, Store<float>,
                                         Moment<0>, Moment<1>, Gated>;
template <int Width>
constexpr auto keys =
    cuda::mlstm_read<true, true, Width, BFloat, Modes<3>, Store<float>, Store<BFloat>>;

} // namespace ssmc::hot

SSMC_INSTANTIATE(states, cuda::mlstm_states<false, BFloat, BFloat, Modes<3>>)
SSMC_INSTANTIATE(narrow_output, output<128>)
SSMC_INSTANTIATE(wide_output, output<512>)
SSMC_INSTANTIATE(narrow_keys, keys<64>)
SSMC_INSTANTIATE(wide_keys, keys<256>)
