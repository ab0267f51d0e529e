"""Trains a small SoundStream on speech, and writes what it makes of an utterance it never heard.

The generator's loss, and the discriminators' with its gradient penalty, are calls of one compiled
module. The recordings are the LibriVox readings in Debian's pocketsphinx-testdata, which are in
the public domain. They last under half a minute, so expect a rough voice.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import waves
from bare_import import module_alone
from matplotlib.figure import Figure
from torch import Tensor, nn
from tqdm import trange

import ssmc

BATCH, LENGTH = 4, 2560
#: As in upstream's trainer.
STEPS_PER_PENALTY = 4
#: Brings the readings to a standard deviation of about a quarter.
GAIN = 4


def small_codec(**changes: Any) -> Any:
    """Four codes of eight bits for every 40 samples: 12.8 kbit/s."""
    options = {
        "channels": 12,
        "strides": (2, 4, 5),
        "channel_mults": (2, 4, 4),
        "codebook_dim": 32,
        "codebook_size": 256,
        "rq_num_quantizers": 4,
        "rq_commitment_weight": 0.05,
        "attn_window_size": 32,
        "attn_dim_head": 16,
        "attn_heads": 2,
        "discr_multi_scales": (1,),
        "multi_spectral_window_powers_of_two": (7, 9),
        "recon_loss_weight": 100.0,
        "multi_spectral_recon_loss_weight": 1e-3,
        "adversarial_loss_weight": 0.05,
        "feature_loss_weight": 1.0,
        "complex_stft_discr_kwargs": {
            "channels": 4,
            "strides": ((2, 2), (2, 2)),
            "chan_mults": (1, 2),
            "n_fft": 128,
            "hop_length": 64,
            "win_length": 128,
        },
    }
    return module_alone("audiolm_pytorch.soundstream").SoundStream(**options | changes)


def excerpts(speech: Tensor, count: int = BATCH, length: int = LENGTH) -> Tensor:
    return speech.unfold(0, length, 1)[torch.randint(len(speech) - length, (count,))]


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    """The other network's gradients are not wanted."""
    parameters = optimizer.param_groups[0]["params"]
    optimizer.zero_grad()
    torch.autograd.backward(loss, inputs=parameters)
    nn.utils.clip_grad_norm_(parameters, 1.0)
    optimizer.step()


def train(codec: Any, speech: Tensor, steps: int) -> None:
    fast = ssmc.compile(codec)
    generator = torch.optim.Adam(codec.non_discr_parameters(), 2e-3, fused=True)
    critics = [*codec.discriminators.parameters(), *codec.stft_discriminator.parameters()]
    critic = torch.optim.Adam(critics, 2e-4, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        generator, lambda step: min(0.02 * (step + 1), 1 - step / steps)
    )
    for step in (bar := trange(steps, desc="training", mininterval=5)):
        loss, (error, *_) = fast(excerpts(speech), return_loss_breakdown=True)
        descend(generator, loss)
        schedule.step()
        penalised = step % STEPS_PER_PENALTY == 0
        judged = fast(excerpts(speech), return_discr_loss=True, apply_grad_penalty=penalised)
        descend(critic, judged)
        bar.set_postfix(square_error=error.item(), critics=judged.item(), refresh=False)


def draw(path: Path, signals: dict[str, Tensor]) -> None:
    figure = Figure((10, 6), layout="constrained")
    for axes, (title, audio) in zip(figure.subplots(len(signals)), signals.items(), strict=True):
        axes.specgram(
            audio.cpu().numpy(), NFFT=512, Fs=waves.RATE, noverlap=384, vmin=-110, vmax=-35
        )
        axes.set(title=title, xlabel="seconds", ylabel="Hz")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--output", type=Path, default=Path("out/codec"), help="a folder")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    files = sorted(waves.DATA.glob("librivox/*.wav"))
    *heard, unheard = (GAIN * waves.read(path).to(device) for path in files)
    codec = small_codec().to(device)
    train(codec, torch.cat(heard), options.steps)

    with torch.no_grad():
        rebuilt = ssmc.compile(codec.eval())(unheard[None], return_recons_only=True).flatten()
    original = unheard[: len(rebuilt)]
    options.output.mkdir(parents=True, exist_ok=True)
    signals = {"original": original / GAIN, "reconstruction": rebuilt / GAIN}
    for name, audio in signals.items():
        waves.write(options.output / f"{name}.wav", audio)
    draw(options.output / "spectrograms.png", signals)
    ratio = 20 * (original.norm() / (original - rebuilt).norm()).log10()
    print(f"signal to noise: {ratio:.1f} dB; the sounds and their picture are in {options.output}")


if __name__ == "__main__":
    main()
