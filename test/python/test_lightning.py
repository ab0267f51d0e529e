"""An audio autoencoder in the style of RAVE, with an S4 decoder, under Lightning; and forks."""

import subprocess
import sys
import wave
from pathlib import Path

import lightning
import pytest
import torch
from backends import plans
from torch import nn
from torch.utils.data import DataLoader

import ssmc

SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
WIDTH, STRIDE, CLIP = 16, 8, 2048


def clips():
    """Read speech from LibriVox, which is in the public domain."""
    recordings = []
    for path in sorted(SPEECH.glob("*.wav")):
        with wave.open(str(path)) as file:
            samples = bytearray(file.readframes(file.getnframes()))
        recordings.append(torch.frombuffer(samples, dtype=torch.int16) / 2**15)
    return torch.cat(recordings).unfold(0, CLIP, CLIP)


class Autoencoder(nn.Module):
    """Gives the loss."""

    def __init__(self, block):
        super().__init__()
        self.encoder = nn.Conv1d(1, 2 * WIDTH, STRIDE, STRIDE)
        self.decoder = block(WIDTH, d_state=8, mode="dplr", l_max=CLIP // STRIDE, transposed=False)
        self.synthesis = nn.Linear(WIDTH, STRIDE)

    def forward(self, audio):
        mean, log_scale = self.encoder(audio[:, None]).mT.chunk(2, -1)
        code = mean + torch.randn_like(mean) * (log_scale - 3).exp()
        made = self.synthesis(code + self.decoder(code)[0]).flatten(1)
        loss = 1e-3 * (mean.square() + (2 * log_scale).exp() - 2 * log_scale).mean()
        for size in (64, 256, 512):
            window = torch.hann_window(size)
            a, b = (torch.stft(x, size, window=window, return_complex=True) for x in (made, audio))
            loss = loss + ((a.abs() + 1e-2).log() - (b.abs() + 1e-2).log()).abs().mean()
        return loss


class Training(lightning.LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model, self.validated = model, []

    def training_step(self, audio):
        return self.model(audio)

    def validation_step(self, audio):
        self.validated.append((torch.is_inference_mode_enabled(), self.model(audio).item()))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)


class WarmingUp(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def loss(self, x):
        loss = (self.layer(x) - x).square().mean() * (1 + self.current_epoch)
        self.log("loss", loss, on_epoch=True, on_step=False)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("interpreter")
def test_a_loss_that_follows_the_epoch_and_logs():
    def train(wrap):
        torch.manual_seed(0)
        model = WarmingUp()
        loss = wrap(model.loss)
        model.training_step = lambda x: loss(x)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet)
        trainer.fit(model, DataLoader(torch.randn(12, 3), batch_size=4))
        return loss, (model.state_dict(), trainer.logged_metrics)

    (fast, actual), (_, expected) = train(ssmc.compile), train(lambda loss: loss)
    torch.testing.assert_close(actual, expected)
    assert len(plans(fast)) == 2


@pytest.mark.filterwarnings("ignore")
def test_it_trains_after_a_sanity_validation(s4_block, tmp_path):
    model, audio = Autoencoder(s4_block), clips()
    training = Training(ssmc.compile(model))
    options = {"batch_size": 8, "num_workers": 2, "multiprocessing_context": "fork"}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        logger=False,
        enable_progress_bar=False,
        default_root_dir=tmp_path,
    )
    # By default, this version validates under no_grad while it fits, which is the easier case.
    trainer.fit_loop.epoch_loop.val_loop.inference_mode = True
    trainer.fit(
        training,
        DataLoader(audio[8:], shuffle=True, drop_last=True, timeout=120, **options),
        DataLoader(audio[:8], timeout=120, **options),
    )
    modes, losses = zip(*training.validated, strict=True)
    assert modes == (True,) * 4
    assert losses[-1] < 0.6 * losses[0]

    # What the first call cached, in inference mode, serves eager's backward too.
    model(audio[:8]).backward()
    (checkpoint,) = tmp_path.rglob("*.ckpt")
    Training(Autoencoder(s4_block)).load_state_dict(torch.load(checkpoint)["state_dict"])


FORKS = """
import os, signal, torch
threads = lambda: len(os.listdir("/proc/self/task"))
before = threads()
import ssmc
ssmc.compile, ssmc.register_adapter
assert threads() == before and not torch.cuda.is_initialized()

torch.set_num_threads(2)
fast, x = ssmc.compile(lambda x: x.sin()), torch.randn(1 << 20)
fast(x)
if os.fork() == 0:
    signal.alarm(60)
    os._exit(not (torch.allclose(fast(x), x.sin()) and torch.allclose(fast(x[:9]), x[:9].sin())))
assert os.wait()[1] == 0
"""


def test_importing_starts_nothing_and_a_fork_after_use_does_not_hang():
    subprocess.run([sys.executable, "-c", FORKS], check=True)
