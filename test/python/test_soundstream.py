"""SoundStream from audiolm-pytorch, as it is installed."""

import pytest
import speech_codec
import waves
from backends import plans
from bare_import import module_alone
from models.quantisers import in_any_precision
from stepping import assert_follows
from torch import nn


class BothLosses(nn.Module):
    """A step of training calls the codec twice, and each call updates its codebooks."""

    def __init__(self):
        super().__init__()
        critic = {"channels": 2, "strides": ((2, 2),), "chan_mults": (1,)}
        self.codec = speech_codec.small_codec(
            channels=2,
            strides=(4,),
            channel_mults=(2,),
            codebook_dim=8,
            # Small clusters leave exact ties, which eager itself settles by rounding.
            codebook_size=6,
            rq_num_quantizers=3,
            rq_kwargs={"kmeans_iters": 1},
            attn_dim_head=4,
            discr_multi_scales=(1, 0.5),
            multi_spectral_window_powers_of_two=(6,),
            multi_spectral_n_ffts=64,
            multi_spectral_n_mels=8,
            complex_stft_discr_kwargs=critic | {"n_fft": 64, "hop_length": 32, "win_length": 64},
        )
        narrow = module_alone("audiolm_pytorch.soundstream").MultiScaleDiscriminator
        self.codec.discriminators = nn.ModuleList(narrow(4, 1, (2,)) for _ in range(2))

    def forward(self, first, second):
        total, parts = self.codec(first, return_loss_breakdown=True)
        options = {"apply_grad_penalty": True, "return_discr_losses_separately": True}
        judged = dict(self.codec(second, return_discr_loss=True, **options))
        assert {"stft_grad_penalty", "scale_grad_penalty:1"} <= judged.keys()
        return total, parts, judged


@pytest.mark.usefixtures("float64", "unoptimised")
def test_both_losses_follow_the_reference():
    speech = speech_codec.GAIN * waves.read(waves.DATA / "cards/001.wav").double()

    def batch():
        return [speech_codec.excerpts(speech, 2, 256) for _ in range(2)]

    with in_any_precision():
        fast = assert_follows(BothLosses().double(), batch, rtol=1e-6, atol=1e-8)
    assert len(set(plans(fast))) <= 2
