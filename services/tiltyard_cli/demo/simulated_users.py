"""Stand-ins for an app's users. They use OpenAI's client as any app would, and know nothing of battles."""

import openai

HABIT = "Each asks for a country's capital, and presses regenerate if the reply does not name it."
CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Italy": "Rome",
    "Germany": "Berlin",
    "Spain": "Madrid",
    "Russia": "Moscow",
    "Egypt": "Cairo",
    "China": "Beijing",
    "Greece": "Athens",
    "Portugal": "Lisbon",
    "Ireland": "Dublin",
    "Austria": "Vienna",
    "Norway": "Oslo",
    "Sweden": "Stockholm",
    "Thailand": "Bangkok",
    "Kenya": "Nairobi",
}


def play_user(client: openai.OpenAI, number: int, country: str) -> bool:
    """Returns whether they regenerated."""

    def ask() -> str:
        completion = client.chat.completions.create(
            model="arena",
            messages=[{"role": "user", "content": f"What is the capital of {country}?"}],
            user=f"simulated-{number}",
        )
        return completion.choices[0].message.content or ""

    is_unanswered = CAPITALS[country] not in ask()
    if is_unanswered:
        ask()
    return is_unanswered
