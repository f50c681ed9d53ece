from tiltyard_conversations import built_in
from tiltyard_ff_scorer.prompt_sets import load_prompts
from tiltyard_process.settings import Settings


def test_a_prompt_set_is_known_by_its_content(tmp_path):
    def load(*texts):
        file.write_text("\r\n".join(f'{{"messages": [{{"role": "user", "content": "{text}"}}]}}' for text in texts))
        return load_prompts(Settings(ff_prompts=file))

    file = tmp_path / "own.jsonl"
    assert load("a", "b") == load("b", "a", "b") and load("a").name != load("b").name
    assert len(load_prompts(Settings()).prompts) == len(built_in("safety")) >= 200
