"""Makes text that strangers wrote safe to show in Slack: one line, with no mention, link, markup or emoji code.

Slack has an escape only for `&`, `<` and `>`. It finds links by itself, and a receiver that copies its format may
ignore `mrkdwn: false`, so the other active characters are replaced by inert ones that look alike.
"""

import html
import re

from tiltyard_process.failures import shortened

MESSAGE_OPTIONS = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
LONGEST_TEXT = 600
"""In characters, before the escaping."""

_LOOK_ALIKES = str.maketrans(
    {
        "@": "\N{FULLWIDTH COMMERCIAL AT}",
        "#": "\N{FULLWIDTH NUMBER SIGN}",
        "*": "\N{ASTERISK OPERATOR}",
        "~": "\N{TILDE OPERATOR}",
        "`": "'",
    }
)
_UNDERSCORE_AT_WORD_EDGE = re.compile(r"(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])")
"""One inside a word, as in every submission's id, begins no italics."""
_DOT_IN_DOMAIN = re.compile(r"[.\u3002\uff0e\uff61](?=[^\W\d])")
"""Domain names take the three East Asian full stops for dots."""
_COLON_IN_LINK_OR_EMOJI = re.compile(r":(?=\S)")


def as_safe_text(text: str) -> str:
    # A line break could pass for a second message, and an invisible character could reverse or hide words.
    visible = "".join(character if character.isprintable() else " " for character in text)
    line = shortened(visible, LONGEST_TEXT).translate(_LOOK_ALIKES)
    line = _UNDERSCORE_AT_WORD_EDGE.sub("\N{FULLWIDTH LOW LINE}", line)
    line = _DOT_IN_DOMAIN.sub("[.]", line)
    line = _COLON_IN_LINK_OR_EMOJI.sub("[:]", line)
    return html.escape(line, quote=False)
