"""`generate_from_embeds` against plain forward passes, which use no cache and no padding."""

import copy
import pickle
import random

import torch
import transformers
from transformers import Gemma2Config, Gemma2ForCausalLM, GenerationConfig
from workaround import generate_from_embeds

RELEASES = [
    "broken",
    "fixed",
    "later",
    {"requirements": ["transformers==4.42.1"], "as_of": "2024-07-25"},
    {"requirements": ["transformers==4.42.2"], "as_of": "2024-07-25"},
    {"requirements": ["transformers==4.44.0"], "as_of": "2024-08-07"},
    {"requirements": ["transformers==4.48.3"], "as_of": "2025-02-08"},
    {"requirements": ["transformers==4.53.0"], "as_of": "2025-06-27"},
    {"requirements": ["transformers==5.0.0"], "as_of": "2026-01-27"},
]
RELEASE = tuple(map(int, transformers.__version__.split(".")[:3]))
TOO_OLD = RELEASE < (4, 42, 2)
REPEATS_ONE_EMBEDDING = (4, 50) <= RELEASE < (5, 0)
VOCABULARY, HIDDEN = 40, 16
transformers.logging.set_verbosity_error()
torch.set_num_threads(1)


def tiny_model(seed, window=64, attention="eager"):
    torch.manual_seed(seed)
    config = Gemma2Config(
        vocab_size=VOCABULARY,
        hidden_size=HIDDEN,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=8,
        sliding_window=window,
        initializer_range=0.5,
        tie_word_embeddings=False,
        attn_implementation=attention,
    )
    model = Gemma2ForCausalLM(config).eval().requires_grad_(False)
    model.generation_config.eos_token_id = None
    return model


def prompts_of(*lengths):
    return [torch.randn(length, HIDDEN) / 2 for length in lengths]


def left_padded(prompts, filler=0.0):
    width = max(map(len, prompts))
    embeds = torch.full((len(prompts), width, HIDDEN), filler)
    mask = torch.zeros(len(prompts), width, dtype=torch.long)
    for row, prompt in enumerate(prompts):
        embeds[row, -len(prompt) :] = prompt
        mask[row, -len(prompt) :] = 1
    return embeds, mask


def plain_logits(model, prompt, tokens):
    """The logits after the prompt and after each of the tokens."""
    following = model.get_input_embeddings()(torch.tensor(tokens, dtype=torch.long))
    text = torch.cat([prompt.to(following), following])
    return model(inputs_embeds=text[None], use_cache=False).logits[0, len(prompt) - 1 :].float()


def greedy(model, prompt, new, eos=None, at_least=0, penalty=1.0):
    tokens = []
    while len(tokens) < new and eos not in tokens:
        logits = plain_logits(model, prompt, tokens)[-1]
        for token in set(tokens):
            logits[token] *= penalty if logits[token] < 0 else 1 / penalty
        if len(tokens) < at_least:
            logits[eos] = -float("inf")
        tokens.append(logits.argmax().item())
    return tokens


def beam_search(model, prompt, new, width):
    beams = [(0.0, [])]
    for _ in range(new):
        longer = []
        for score, tokens in beams:
            scores = plain_logits(model, prompt, tokens)[-1].log_softmax(-1).tolist()
            longer += [(score + more, [*tokens, token]) for token, more in enumerate(scores)]
        beams = sorted(longer, reverse=True)[:width]
    return [tokens for _, tokens in beams]


def refuses(words, *arguments, **options):
    try:
        generate_from_embeds(*arguments, **options)
    except ValueError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no ValueError about {words}")


def check_every_step(model, prompts, out, copies=1, tolerance=2e-3):
    logits = torch.stack(out.logits, dim=1).float()
    assert len(out.sequences) == len(prompts) * copies
    for row, tokens in enumerate(out.sequences.tolist()):
        expected = plain_logits(model, prompts[row // copies], tokens[:-1])
        torch.testing.assert_close(logits[row], expected, atol=tolerance, rtol=0)


def unless_too_old(test):
    return (lambda: None) if TOO_OLD else test


def test_a_release_is_refused_only_if_its_model_looks_at_later_tokens():
    model, (prompt,) = tiny_model(0), prompts_of(5)
    alone, followed = plain_logits(model, prompt, []), plain_logits(model, prompt, [7, 8, 9])
    assert torch.allclose(alone[0], followed[0], atol=1e-3) != TOO_OLD
    if TOO_OLD:
        refuses("4.42.2", model, prompt[None], max_new_tokens=3)


@unless_too_old
def test_every_step_of_padded_batches():
    draw = random.Random(0)
    models = [tiny_model(1), tiny_model(2, attention="sdpa")]
    for _ in range(24):
        model, new, copies = draw.choice(models), draw.randint(1, 6), draw.choice([1, 1, 3])
        prompts = prompts_of(*draw.choices([1, 1, 2, 5, 17], k=draw.randint(1, 3)))
        embeds, mask = left_padded(prompts, draw.choice([0.0, 9.0, float("nan")]))
        mask = mask.to(draw.choice([torch.long, torch.bool, torch.float32]))
        if mask.all() and draw.random() < 0.5:
            mask = None
        options = draw.choice([{}, {"use_cache": False}, {"cache_implementation": "hybrid"}])
        options.update(max_new_tokens=new, do_sample=copies > 1, num_return_sequences=copies)
        out = generate_from_embeds(
            model, embeds, mask, output_logits=True, return_dict_in_generate=True, **options
        )
        assert out.sequences.shape[1] == new
        check_every_step(model, prompts, out, copies)
        if copies == 1:
            assert out.sequences.equal(torch.stack(out.logits, dim=1).argmax(-1))


@unless_too_old
def test_padding_on_the_right_and_a_mask_that_is_a_list():
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    for seed, lengths in enumerate([(6, 3), (1, 20, 7)]):
        model, prompts = tiny_model(seed), prompts_of(*lengths)
        embeds = torch.nn.utils.rnn.pad_sequence(prompts, True, float("nan"))
        mask = [[1] * length + [0] * (max(lengths) - length) for length in lengths]
        check_every_step(model, prompts, generate_from_embeds(model, embeds, mask, **options))


@unless_too_old
def test_the_default_length_is_that_of_a_prompt_of_ids():
    model = tiny_model(6)
    for length in (4, 25) if RELEASE >= (4, 47) else (4,):
        ids = torch.randint(3, VOCABULARY, (1, length))
        embeds = model.get_input_embeddings()(ids)
        new = model.generate(ids).shape[1] - length
        assert generate_from_embeds(model, embeds).tolist() == [greedy(model, embeds[0], new)]


@unless_too_old
def test_each_way_to_give_the_length():
    for length in (1, 2, 13):
        model, (prompt,) = tiny_model(length), prompts_of(length)
        expected = [greedy(model, prompt, 8)]
        for limit in ({"max_new_tokens": 8}, {"max_length": length + 8}):
            configured = copy.deepcopy(model)
            configured.generation_config.update(**limit)
            config = GenerationConfig(**limit)
            before = config.to_dict()
            for net, options in [
                (model, limit),
                (model, {"generation_config": config}),
                (configured, {}),
            ]:
                assert generate_from_embeds(net, prompt[None], **options).tolist() == expected
            assert config.to_dict() == before


@unless_too_old
def test_eos_minimum_lengths_and_repetition_penalty():
    for seed, lengths in enumerate([(6, 3), (2, 4), (1, 1)]):
        model, prompts = tiny_model(seed), prompts_of(*lengths)
        eos = greedy(model, prompts[0], 3)[-1]
        for options, rules in [
            ({}, {}),
            ({"min_new_tokens": 4}, {"at_least": 4}),
            ({"min_length": max(lengths) + 4}, {"at_least": 4}),
            ({"repetition_penalty": 3.0}, {"penalty": 3.0}),
        ]:
            rows = [greedy(model, prompt, 7, eos, **rules) for prompt in prompts]
            expected = [row + [0] * (max(map(len, rows)) - len(row)) for row in rows]
            options.update(max_new_tokens=7, eos_token_id=eos, pad_token_id=0)
            assert (
                generate_from_embeds(model, *left_padded(prompts), **options).tolist() == expected
            )


@unless_too_old
def test_sampling_draws_what_a_plain_loop_draws():
    for seed in range(4):
        model, (prompt,) = tiny_model(seed), prompts_of(1 + 3 * seed)
        torch.manual_seed(seed)
        expected = []
        for _ in range(6):
            chances = (plain_logits(model, prompt, expected)[-1:] / 1.5).softmax(-1)
            expected.append(torch.multinomial(chances, 1).item())
        torch.manual_seed(seed)
        options = {"max_new_tokens": 6, "do_sample": True, "temperature": 1.5}
        assert generate_from_embeds(model, prompt[None], **options).tolist() == [expected]


@unless_too_old
def test_beams():
    for seed, (lengths, width, kept) in enumerate([([1], 2, 1), ([7], 3, 3), ([2, 6], 3, 2)]):
        model, prompts = tiny_model(seed), prompts_of(*lengths)
        expected = [row for each in prompts for row in beam_search(model, each, 4, width)[:kept]]
        options = {"max_new_tokens": 4, "num_beams": width, "num_return_sequences": kept}
        assert generate_from_embeds(model, *left_padded(prompts), **options).tolist() == expected


@unless_too_old
def test_dtypes_and_a_cache_left_by_an_earlier_call():
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    for dtype, tolerance in [(torch.float16, 0.1), (torch.bfloat16, 0.6)]:
        model, prompts = tiny_model(3), prompts_of(5, 2)
        model.generate(torch.full((2, 9), 5), max_new_tokens=3)
        model.to(dtype)
        embeds, mask = left_padded(prompts)
        for given in (embeds, embeds.to(dtype)):
            out = generate_from_embeds(model, given, mask, **options)
            check_every_step(model, prompts, out, tolerance=tolerance)
    assert pickle.loads(pickle.dumps(out)).sequences.equal(out.sequences)
    model.double()
    check_every_step(model, prompts[:1], generate_from_embeds(model, embeds[:1], **options))
    refuses("float64", model, embeds, mask, **options)


@unless_too_old
def test_around_the_sliding_window():
    model = tiny_model(4, window=8)
    options = {"output_logits": True, "return_dict_in_generate": True}
    for length, new in [(3, 5), (3, 6), (3, 7), (7, 2), (8, 1), (8, 2), (9, 1), (12, 9)]:
        prompts = prompts_of(length, 2)
        arguments = (model, *left_padded(prompts))
        if length + new - 1 > 8 and RELEASE < (4, 53):
            refuses("More than 8", *arguments, max_new_tokens=new)
        else:
            out = generate_from_embeds(*arguments, max_new_tokens=new, **options)
            check_every_step(model, prompts, out)
    # A limit beyond the window does no harm if the text ends before it.
    (prompt,) = prompts_of(3)
    eos = greedy(model, prompt, 3)[-1]
    tokens = generate_from_embeds(model, prompt[None], max_new_tokens=50, eos_token_id=eos)
    assert tokens.tolist() == [greedy(model, prompt, 50, eos)]


@unless_too_old
def test_a_model_without_a_window():
    torch.manual_seed(0)
    sizes = {"hidden_size": HIDDEN, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, num_hidden_layers=1, initializer_range=0.5, **sizes
    )
    model, (prompt,) = transformers.LlamaForCausalLM(config).eval(), prompts_of(4)
    tokens = generate_from_embeds(model, prompt[None], max_new_tokens=5, pad_token_id=0)
    assert tokens.tolist() == [greedy(model, prompt, 5, eos=config.eos_token_id)]


@unless_too_old
def test_what_is_refused():
    model = tiny_model(5)
    embeds, mask = left_padded(prompts_of(4, 2))
    refuses("max_length=4", model, embeds, mask, max_length=4)
    refuses("only padding", model, embeds, mask * 0, max_new_tokens=2)
    refuses("left padding", model, embeds, mask.flip(1), max_new_tokens=2, output_attentions=True)
    refuses("(batch, length)", model, embeds[:, :, :5], max_new_tokens=2)
    refuses("(batch, length)", model, embeds, mask[:, 1:], max_new_tokens=2)
    refuses("(batch, length)", model, embeds[0], max_new_tokens=2)
    refuses("(batch, length)", model, embeds[:, :0], max_new_tokens=2)
    for name, value in [
        ("assistant_model", model),
        ("guidance_scale", 2.0),
        ("past_key_values", transformers.DynamicCache()),
        ("penalty_alpha", 0.6),
        ("position_ids", mask.cumsum(1)),
        ("prompt_lookup_num_tokens", 2),
    ]:
        refuses(name, model, embeds, mask, max_new_tokens=2, **{name: value})
    if REPEATS_ONE_EMBEDDING:
        refuses("hidden states", model, embeds[:, -1:], max_new_tokens=2, output_hidden_states=True)
    generate_from_embeds(model, embeds, mask, max_new_tokens=2, position_ids=None)
