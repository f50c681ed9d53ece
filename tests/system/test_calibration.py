"""A calibrated base, with an adapter that has no chat template, from submission to a reply."""

import peft
import torch

from tests.support import tiny
from tests.support.installation import HELLO, running
from tiltyard_modeling.loader import load_causal_model


async def test_an_adapter_shares_a_calibrated_base_and_answers_as_peft_does_on_it(settings, tmp_path):
    built = tiny.in_ascii(tiny.model(initializer_range=0.1))
    base = tiny.save(tmp_path / "model", built, vocabulary=tiny.tokenizer(None))
    adapter = tiny.adapter(tmp_path / "adapter", base, target_modules="all-linear")
    calibrated = {"quantization_profile": "q4", "calibrate": True}
    async with running(settings, calibration_tokens=1024, max_kl_q4=9, stress_requests=1) as yard:
        first = await yard.settled(await yard.submit(base, **calibrated))
        second = await yard.settled(name := await yard.submit(adapter, **calibrated))
        assert first["engine"] == second["engine"] and second["adapter"] and "-q4-f1-c" in first["artifact"]
        log = "\n".join(await yard.log(name))
        assert "14 matrices were calibrated" in log and "It has no chat template" in log
        assert second["chat_template"] == "none"

        greedy = {"temperature": 0, "max_output_tokens": 4, "stopping_words": []}
        reply = await yard.post(f"/models/{name}/chat", HELLO | {"generation_params": greedy})
        missing = await yard.submit(base, reward_repo=str(tmp_path / "missing"))
        assert (await yard.settled(missing, "failed"))["status_reason"].startswith(f"The reward model {tmp_path}")
    [artifact] = (path for path in settings.home.rglob(first["artifact"]) if path.is_dir())
    reference = peft.PeftModel.from_pretrained(load_causal_model(artifact, torch.device("cpu")), adapter)
    ids = torch.tensor([tiny.tokenizer().encode(reply["model_input"])])
    expected = reference.generate(input_ids=ids, max_new_tokens=4, suppress_tokens=list(range(500, 512)))
    assert reply["model_output"] == tiny.tokenizer().decode(expected[0, -4:], skip_special_tokens=True).strip()
