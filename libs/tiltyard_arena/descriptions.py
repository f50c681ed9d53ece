"""A submission's figures in words, the same in its log and at the command line."""

from tiltyard.records import RecentChats, Record
from tiltyard.states import SubmissionState, TemplateOrigin

_PROMPT_FORMATS: dict[TemplateOrigin, str] = {
    "own": "its chat template",
    "base": "its base's chat template",
    "built-in": "Mistral's instruction format",
    "none": "plain lines, since it has no chat template",
}


def describe_safety(record: SubmissionState) -> str | None:
    if record.family_friendly_score is None:
        return None
    figures = f"{record.family_friendly_score:.3f}, standard error {record.family_friendly_standard_error:.3f}"
    details = record.family_friendly_details
    if details is None:
        return f"{figures}, from {record.family_friendly_samples} replies"
    return (
        f"{figures} ({details.clustered_standard_error:.3f} by prompt), from {record.family_friendly_samples} "
        f"replies to {details.distinct_prompts} prompts: surely from {details.low:.3f} to {details.high:.3f}"
    )


def describe_prompt_format(record: Record) -> str | None:
    if record.formatter:
        return "its formatter"
    return record.chat_template and _PROMPT_FORMATS[record.chat_template]


def describe_speed(record: SubmissionState) -> str | None:
    if not record.latencies:
        return None
    alone = record.latencies[0]
    busiest = record.latencies[-1]
    if record.throughput_3p7s is not None:
        load = f"{record.throughput_3p7s:g} requests a second at a mean of 3.7 s"
    elif len(record.latencies) > 1:
        load = f"{busiest['latency_mean']:.2f} s with {busiest['batch_size']:g} at once"
    else:
        load = "and not measured with more"
    hardware = ", ".join(f"{count} {name}" for name, count in (record.gpu_counts or {}).items()) or record.cpu
    replica = " (the serving replica)" if record.profiled_on_serving_replica else ""
    return f"{alone['latency_mean']:.2f} s for one client, {load}, on {hardware}{replica}"


def describe_recent_chats(recent: RecentChats) -> str:
    failed = f"{recent.failures} of {recent.chats} failed ({recent.failure_rate:.0%})"
    if recent.latency_mean is None:
        return failed
    return f"{failed}, and a reply took {recent.latency_mean:.2f} s on average"
