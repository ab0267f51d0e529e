"""CTC, and the speech models of transformers, with layer drop and masking."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.testing import assert_close

import ssmc
from benchmarks import finetuning


def recordings(fast):
    return ssmc.stats(fast).recordings + ssmc.stats(fast).loads


def padded_labels(batch, width, classes):
    labels = torch.randint(1, classes, (batch, width))
    lengths = torch.randint(0, width + 1, (batch, 1))
    return labels.masked_fill(torch.arange(width) >= lengths, -100)


@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize(
    ("reduction", "zero_infinity"), [("none", False), ("sum", True), ("mean", True)]
)
def test_ctc_takes_labels_of_any_length(reduction, zero_infinity):
    def loss(scores, labels, frames):
        kept = labels >= 0
        options = {"reduction": reduction, "zero_infinity": zero_infinity}
        targets = labels.masked_select(kept)
        return F.ctc_loss(scores.log_softmax(2), targets, frames, kept.sum(1), **options)

    def observed(call):
        value = call(scores, labels, frames)
        return value, torch.autograd.grad(value.sum(), scores)

    fast = ssmc.compile(loss)
    for _ in range(3):
        scores = torch.randn(30, 4, 5, dtype=torch.float64, requires_grad=True)
        labels, frames = padded_labels(4, 6, 5), torch.randint(12, 31, (4,))
        if zero_infinity:  # No path is short enough for the first row.
            labels[0], frames[0] = 1, 7
        assert_close(observed(fast), observed(loss))
    assert recordings(fast) == 1


@pytest.mark.usefixtures("interpreter")
def test_ctc_checks_the_lengths_of_its_targets():
    def loss(scores, labels, sizes):
        return F.ctc_loss(scores, labels[labels >= 0], torch.tensor([9, 9]), sizes)

    fast, scores = ssmc.compile(loss), torch.randn(9, 2, 4).log_softmax(2)
    labels = torch.tensor([[1, -100, 2], [3, 3, 1]])
    for sizes in map(torch.tensor, ([2, 3], [3, 2], [5, 0])):
        assert_close(fast(scores, labels, sizes), loss(scores, labels, sizes))
    with pytest.raises(ssmc.Error, match="must add up"):
        fast(scores, labels, torch.tensor([2, 2]))


@pytest.mark.usefixtures("interpreter")
def test_ctc_of_an_impossible_row_is_infinite_and_spares_the_others():
    def observed(call):
        losses = call(scores.log_softmax(2), targets, [4, 4], [3, 2], reduction="none")
        (gradient,) = torch.autograd.grad(losses.sum(), scores)
        return losses, gradient[:, 1], gradient[:, 0].isfinite().all()

    scores, targets = torch.randn(4, 2, 3, requires_grad=True), torch.tensor([1, 1, 1, 2, 1])
    assert_close(observed(ssmc.compile(F.ctc_loss)), observed(F.ctc_loss))


def tiny_ctc(name):
    dropouts = ("hidden", "activation", "attention", "feat_proj", "final", "conformer_conv")
    config = getattr(transformers, f"{name}Config")(
        **{f"{each}_dropout": 0.0 for each in dropouts},
        vocab_size=7,
        hidden_size=8,
        intermediate_size=8,
        num_attention_heads=2,
        conv_dim=(4, 4),
        conv_kernel=(4, 3),
        conv_stride=(2, 2),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        num_hidden_layers=2,
        layerdrop=0.4,
        mask_time_prob=0.3,
        mask_time_length=3,
        mask_feature_prob=0.2,
        mask_feature_length=2,
        mask_feature_min_masks=0,
    )
    return getattr(transformers, f"{name}ForCTC")(config)


def audio(batch, samples, width):
    lengths = torch.randint(samples * 3 // 4, samples + 1, (batch, 1))
    return {
        "input_values": torch.randn(batch, samples, dtype=torch.float64),
        "attention_mask": (torch.arange(samples) < lengths).long(),
        "labels": padded_labels(batch, width, 7),
    }


def text_config(kind, **options):
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 8, "layerdrop": 0.4}
    return kind(
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()},
        vocab_size=7,
        d_model=8,
        dropout=0.0,
        decoder_start_token_id=1,
        pad_token_id=0,
        bos_token_id=1,
        eos_token_id=2,
        **options,
    )


def tiny_whisper():
    config = text_config(
        transformers.WhisperConfig,
        num_mel_bins=4,
        max_source_positions=10,
        max_target_positions=16,
        apply_spec_augment=True,
        mask_time_prob=0.3,
        mask_time_length=3,
        begin_suppress_tokens=None,
    )
    return transformers.WhisperForConditionalGeneration(config)


def step(call, model, batch, seed):
    torch.manual_seed(seed)
    np.random.seed(seed)
    model.zero_grad()
    output = call(**copy.deepcopy(batch))
    output.loss.backward()
    cache = next((v for v in output.values() if isinstance(v, transformers.Cache)), None)
    caches = (cache.self_attention_cache, cache.cross_attention_cache) if cache is not None else ()
    keys = [layer.keys for each in caches for layer in each.layers]
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return output.loss, output.logits, keys, gradients


def trained(model, batches):
    """Compares each step with eager's, and returns the compiled module."""
    fast = ssmc.compile(model.double().train())
    for seed, batch in enumerate(batches):
        found, expected = step(fast, model, batch, seed), step(model, model, batch, seed)
        assert_close(found, expected, rtol=1e-4, atol=1e-5)  # The models take CTC in float32.
    return fast


@pytest.mark.usefixtures("interpreter")
def test_wav2vec2_is_recorded_for_no_draw_and_few_sizes():
    model = tiny_ctc("Wav2Vec2")
    model.freeze_feature_encoder()
    sizes = [(2, 120, 4), (2, 120, 4), (2, 133, 5), (3, 150, 6), (2, 171, 3), (4, 140, 7)]
    fast = trained(model, [audio(*each) for each in sizes])
    assert recordings(fast) <= 4


@pytest.mark.usefixtures("interpreter")
def test_whisper_is_recorded_once_with_its_cache():
    features = torch.randn(5, 2, 4, 20, dtype=torch.float64)
    batches = [{"input_features": x, "labels": torch.randint(7, (2, 5))} for x in features]
    assert recordings(trained(tiny_whisper(), batches)) == 1


def ctc_in_float64(logits, labels, logit_lengths, **_):
    scores, kept = logits.log_softmax(2).transpose(0, 1), labels > 0
    return F.ctc_loss(scores, labels[kept], logit_lengths, kept.sum(1))


@pytest.mark.slow
@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("name", ["Hubert", "WavLM", "Wav2Vec2Conformer"])
def test_other_encoders_are_recorded_once(name):
    model = tiny_ctc(name)
    model.loss_function = ctc_in_float64
    assert recordings(trained(model, [audio(2, 120, 4) for _ in range(5)])) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("interpreter")
def test_bart_is_recorded_once():
    model = transformers.BartForConditionalGeneration(text_config(transformers.BartConfig))
    batches = [{"input_ids": x, "labels": x.flip(1)} for x in torch.randint(7, (5, 2, 6))]
    assert recordings(trained(model, batches)) == 1


@pytest.mark.slow
@pytest.mark.usefixtures("interpreter")
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers_can_be_dropped(reentrant):
    model = tiny_ctc("Wav2Vec2")
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert recordings(trained(model, [audio(2, 120, 4) for _ in range(4)])) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", finetuning.TASKS)
def test_a_pretrained_model_has_eagers_gradients_and_trains(name):
    task = finetuning.TASKS[name]
    assert finetuning.gradient_error(task, task.batch(1, 2)) < 1e-3
    training = finetuning.Training(task.model(is_random=True), is_compiled=True)
    for seed in range(3):
        training.step(task.batch(1, 2), seed)
    assert recordings(training.call) == 1
