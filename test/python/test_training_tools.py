"""A compiled module under transformers' Trainer, Accelerate, PEFT and Lightning, against eager."""

import copy
import json
import pickle

import accelerate
import lightning
import peft
import pytest
import torch
import transformers
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

import ssmc

pytestmark = [pytest.mark.usefixtures("interpreter"), pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def _fresh_accelerate():
    """Its settings last for the process."""
    AcceleratorState._reset_state(reset_partial_state=True)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def llama():
    torch.manual_seed(0)
    sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(num_hidden_layers=1, initializer_range=0.3, **sizes)
    config.name_or_path = "tiny"
    return transformers.LlamaForCausalLM(config)


def eager(model):
    return model


def kinds_of_call(fast):
    stats = ssmc.stats(fast)
    return stats.recordings + stats.loads + stats.resizes


TOKENS = torch.randint(3, 16, (8, 5), generator=torch.Generator().manual_seed(0))


def trainer_for(model, folder):
    rows = [{"input_ids": row, "labels": row, "source": "not an argument"} for row in TOKENS]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=4,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=4,
        gradient_accumulation_steps=2,
        optim="sgd",
        learning_rate=0.1,
        save_steps=2,
        use_cpu=True,
        disable_tqdm=True,
    )
    return transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)


def test_transformers_trainer(tmp_path):
    def run(wrap, folder):
        trainer = trainer_for(wrap(llama()), folder)
        losses = trainer.train().training_loss, trainer.evaluate()["eval_loss"]
        predictions = trainer.predict(trainer.eval_dataset).predictions
        trainer.save_model(folder / "final")
        saved = transformers.AutoModelForCausalLM.from_pretrained(folder / "final")
        files = {path.name for path in (folder / "checkpoint-2").iterdir()}
        config = json.loads((folder / "final/config.json").read_text())
        return trainer.model, (losses, predictions, saved.state_dict()), (files, config)

    fast, actual, files = run(ssmc.compile, tmp_path / "fast")
    _, expected, expected_files = run(eager, tmp_path / "eager")
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    assert files == expected_files
    assert kinds_of_call(fast) == 2

    resumed = trainer_for(ssmc.compile(llama()), tmp_path / "resumed")
    resumed.train(resume_from_checkpoint=str(tmp_path / "fast/checkpoint-2"))
    assert_close(resumed.model.state_dict(), fast.state_dict())


def test_its_results_and_copies_are_the_models():
    model = llama().eval()
    fast = ssmc.compile(model)
    assert fast.config is model.config
    assert isinstance(fast, transformers.PreTrainedModel)
    expected = model(TOKENS, use_cache=False)
    for each in (fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        result = each(TOKENS, use_cache=False)
        assert type(result) is type(expected)
        assert_close(result.to_tuple(), expected.to_tuple())
        assert kinds_of_call(each) == 1
    fast.resize_token_embeddings(20, mean_resizing=False)
    assert model.lm_head.weight.shape == (20, 8)


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))

    def forward(self, x):
        return self.layers(x)


@pytest.mark.parametrize("precision", ["no", "bf16"])
def test_accelerate(precision, tmp_path):
    def run(wrap, folder):
        accelerator = accelerate.Accelerator(
            cpu=True, mixed_precision=precision, gradient_accumulation_steps=2
        )
        given = wrap(Regression())
        rows = DataLoader(torch.randn(16, 4), batch_size=4)
        optimizer = torch.optim.SGD(given.parameters(), 0.5, momentum=0.9)
        model, optimizer, rows = accelerator.prepare(given, optimizer, rows)
        for x in rows:
            with accelerator.accumulate(model):
                y = model(x)
                accelerator.backward((y - x).square().mean())
                optimizer.step()
                optimizer.zero_grad()
        accelerator.save_state(folder)
        nn.init.zeros_(given.layers[0].weight)
        accelerator.load_state(folder)
        assert accelerator.unwrap_model(model, keep_fp32_wrapper=False) is given
        return given, (y, given(x), given.state_dict(), load_file(folder / "model.safetensors"))

    fast, actual = run(ssmc.compile, tmp_path / "fast")
    _, expected = run(eager, tmp_path / "eager")
    rounding = {"rtol": 2**-6, "atol": 2**-6} if precision == "bf16" else {}
    assert_close(actual, expected, **rounding)
    assert torch.equal(actual[0], actual[0].bfloat16().float()) == (precision == "bf16")
    assert kinds_of_call(fast) == 1 + (precision == "bf16")
    pickle.dumps(fast)


def with_lora(model):
    torch.manual_seed(1)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=["q_proj", "v_proj"])
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("order", ["outside", "inside"])
def test_lora(order, tmp_path):
    def run(model, folder):
        trainer = trainer_for(model, folder)
        trainer.train()
        model.eval().save_pretrained(folder / "adapter")
        assert peft.PeftConfig.from_pretrained(folder / "adapter").base_model_name_or_path == "tiny"

        def logits(model):
            with torch.no_grad():
                return model(TOKENS, use_cache=False).logits

        tuned = logits(model)
        with model.disable_adapter():
            base = logits(model)
        loaded = logits(peft.PeftModel.from_pretrained(llama(), folder / "adapter"))
        model.load_adapter(folder / "checkpoint-2", "earlier")
        model.set_adapter("earlier")
        earlier = logits(model)
        model.set_adapter("default")
        tokens = model.generate(input_ids=TOKENS[:1], max_new_tokens=1)
        merged = model.merge_and_unload()
        return tuned, base, loaded, earlier, tokens, logits(merged), merged.state_dict()

    fast = ssmc.compile(with_lora(llama()) if order == "outside" else llama())
    actual = run(fast if order == "outside" else with_lora(fast), tmp_path / "fast")
    assert_close(actual, run(with_lora(llama()), tmp_path / "eager"), rtol=1e-4, atol=1e-5)
    assert not torch.allclose(actual[0], actual[1], atol=1e-3)
    # Training, three adapter settings and generate. The merged model is compiled if it was before.
    assert kinds_of_call(fast) == 5 + (order == "inside")


class Automatic(lightning.LightningModule):
    def __init__(self, width=4):
        super().__init__()
        self.save_hyperparameters()
        self.example_input_array = torch.ones(1, width)
        self.model, self.gain, self.validated = Regression(), nn.Parameter(torch.ones(width)), []

    def forward(self, x):
        return self.model(x)

    def training_step(self, batch, batch_idx):
        loss = (self(batch) * self.gain - batch).square().mean()
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.validated.append(self(batch).mean())

    def on_validation_epoch_end(self):
        self.log("mean", torch.stack(self.validated).mean())
        self.validated.clear()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Manual(Automatic):
    automatic_optimization = False

    def training_step(self, batch):
        self.optimizers().zero_grad()
        self.manual_backward((self.model(batch) - batch).square().mean())
        self.optimizers().step()


def holding_a_compiled_module(module):
    module.model = ssmc.compile(module.model)
    return module


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [(Automatic, ssmc.compile), (Manual, ssmc.compile), (Automatic, holding_a_compiled_module)],
)
def test_lightning(kind, wrap, tmp_path):
    def run(wrap, folder):
        model, rows = wrap(kind()), DataLoader(torch.randn(32, 4), batch_size=4)
        quiet = {"logger": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(
            max_epochs=2, accelerator="cpu", default_root_dir=folder, **quiet
        )
        trainer.fit(model, rows, rows)
        metrics = dict(trainer.callback_metrics)
        loaded = kind.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
        return model, (metrics, loaded.state_dict(), trainer.predict(model, rows))

    (model, actual), (_, expected) = run(wrap, tmp_path / "fast"), run(eager, tmp_path / "eager")
    assert_close(actual, expected)
    stats = ssmc.stats(model if wrap is ssmc.compile else model.model)
    assert 3 <= stats.recordings + stats.loads <= 5
