import pytest
import torch

from tests.support import tiny
from tiltyard import Conversation, GenerationParams, Message
from tiltyard.errors import PermanentError
from tiltyard_modeling.encoding import Encoder
from tiltyard_modeling.reward import RewardModel
from tiltyard_predictor.candidates import Candidate, Stopping
from tiltyard_predictor.engine import Engine, Generation
from tiltyard_predictor.predictor import Order, Predictor
from tiltyard_service.predicting import Prediction

ENCODER = Encoder(tiny.tokenizer())
CHAT = Conversation(chat_history=[Message(sender="user", message="Hello")])


def generation(model, prompt, seed=0, abandoned=lambda: False, **params):
    params = GenerationParams(**{"stopping_words": [], "max_output_tokens": 12} | params)
    return Generation(
        prompt, params, [Candidate(Stopping(ENCODER, model), params) for _ in range(params.best_of)], seed, abandoned
    )


def ask(predictor, *predictions):
    orders = [Order(prediction) for prediction in predictions]
    predictor.answer(orders)
    return [order.future.exception() or order.future.result().model_output for order in orders]


def prediction(seed=1, **params):
    return Prediction(conversation=CHAT, generation_params=GenerationParams(max_output_tokens=8, **params), seed=seed)


@pytest.mark.parametrize(
    ("kind", "config"),
    [("llama", {}), ("gpt2", {}), ("gemma2", {"sliding_window": 4, "head_dim": 16}), ("bloom", {}), ("mamba", {})],
)
def test_greedy_replies_match_stock_generation_alone_and_in_a_batch(kind, config):
    model = tiny.model(kind, vocab_size=500, initializer_range=0.3, **config)
    engine, prompts = Engine(model, 500), [[5, 9, 70], [8, 20, 21, 22, 23, 24, 25, 99], [300]]
    generations = [generation(model, p, temperature=0, best_of=2, max_output_tokens=4 + len(p)) for p in prompts]
    assert {done for batch in engine.batches(generations) for done in engine.generate(batch)} == set(generations)
    for done in generations:
        ids = torch.tensor([done.prompt])
        stock = model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=4 + ids.shape[1]
        )
        assert [candidate.tokens for candidate in done.candidates] == [stock[0, ids.shape[1] :].tolist()] * 2


def test_the_spare_rows_of_a_padded_embedding_table_are_never_sampled():
    model = tiny.model(vocab_size=5000)
    [done] = Engine(model, 500).generate([generation(model, [5], top_k=5000)])
    assert max(token for candidate in done.candidates for token in candidate.tokens) < 500


def test_an_abandoned_request_stops_and_its_neighbour_goes_on():
    model = tiny.model()
    gone, kept = generation(model, [5], abandoned=lambda: True), generation(model, [6])
    assert list(Engine(model, 500).generate([gone, kept])) == [kept]
    assert {len(candidate.tokens) for candidate in gone.candidates} == {1}


@pytest.mark.parametrize(
    ("said", "params", "expected"),
    [
        ("Hello there\nUser: more", {}, "Hello there"),
        ("Hello<|end|>more", {"stopping_words": ["<|end|>"]}, "Hello"),
        ("Hello You: more", {"stopping_words": ["more", "You:"]}, "Hello"),
        ("Hello the end", {"stopping_words": [" th"]}, "Hello"),
        ("Hel<|start|>lo</s>more", {}, "Hello"),
        ("Hello<|end|>more", {}, "Hello"),
        ("a𐍈𐍈", {"max_output_tokens": 7}, "a𐍈"),
        ("\nHello", {}, ""),
    ],
)
def test_a_candidate_ends_at_the_first_stop(said, params, expected):
    model = tiny.model()
    model.generation_config.eos_token_id = [3]  # <|end|>, beside the tokenizer's </s>.
    if "stopping_words" in params:
        model.generation_config.eos_token_id = None
    candidate = Candidate(Stopping(ENCODER, model), GenerationParams(**params))
    for token in ENCODER.encode(said, add_bos=False):
        if not candidate.finished:
            candidate.add(token, -1)
    assert (candidate.finished, candidate.text) == (True, expected)


def test_a_seed_repeats_a_reply_and_one_bad_request_fails_alone(tiny_model):
    predictor = Predictor(tiny_model, None, "cpu")
    [alone] = ask(predictor, prediction())
    same, other, bad = ask(predictor, prediction(), prediction(seed=2), prediction(max_input_tokens=1))
    assert alone == same != other
    assert isinstance(bad, PermanentError)


@pytest.mark.parametrize("with_reward", [False, True])
def test_the_best_candidate_with_text_is_chosen(tiny_model, tmp_path, with_reward):
    reward = tiny.classifier(tmp_path) if with_reward else None
    predictor = Predictor(tiny_model, reward, "cpu")
    texts = {"": -0.1, "Likely": -1.0, "Less likely": -2.0, "Hardly at all": -3.0, "Never, ever": -4.0}
    candidates = [Candidate(predictor._stopping, GenerationParams()) for _ in texts]
    for candidate, (text, log_probability) in zip(candidates, texts.items(), strict=True):
        for token in ENCODER.encode(text + "\n", add_bos=False):
            candidate.add(token, log_probability)
    best = max(list(texts)[1:], key=lambda text: RewardModel(reward, "cpu").score(CHAT, [text])) if reward else "Likely"
    assert predictor._choose(prediction(), candidates) == best
    assert not with_reward or best != "Likely", "the two rules should differ here"


def test_a_long_history_fits_a_model_with_few_positions(tmp_path):
    predictor = Predictor(tiny.save(tmp_path, tiny.model("gpt2", max_position_embeddings=64)), None, "cpu")
    long = Conversation(chat_history=[Message(sender="user", message="and so on " * 99)])
    [reply] = ask(predictor, prediction(stopping_words=[]).model_copy(update={"conversation": long}))
    assert isinstance(reply, str) and reply
