"""Vote files, as people really save them."""

import csv
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import TILTYARD, finished
from tests.support.saved_files import saved
from tiltyard.errors import PermanentError
from tiltyard_cli.files.votes import read_votes

CLEAN = "left,right,winner\nCafé 7B,Bob,left\nCafé 7B,Bob,left\nCafé 7B,Bob,tie\nBob,Café 7B,left\n"
COUNTS = {("Café 7B", "Bob"): (2, 0, 1), ("Bob", "Café 7B"): (1, 0, 0)}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", ";").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\nVotes of May;;\n\n" + CLEAN.replace(",", ";").replace("\n", ";\n;;\n"),
        CLEAN.replace("left", " LEFT ").replace("winner", "Winner").replace("Bob,tie", "BOB\u00a0,Tie"),
        CLEAN.replace("left,right", "model_a,model_b").replace("left", "model_a").replace("tie", "tie (bothbad)"),
        "```csv\n" + CLEAN.replace("Bob,tie", "\x1b[32mBob\x1b[0m\x00,tie") + "```",
        CLEAN.replace("Bob,left", "Bob,café 7b"),
        CLEAN.replace("tie\n", "tie\nleft,right,winner\nBob,bob,left\n"),
    ],
)
def test_a_vote_file_gives_the_same_counts_however_it_was_saved(tmp_path, content):
    assert read_votes(saved(tmp_path, content)).counts == COUNTS


@given(
    st.text('xyz,;"\t| ', min_size=1).map(lambda text: f"m{text}m"), st.sampled_from(",;\t"), st.permutations(range(4))
)
def test_any_name_survives_any_delimiter_and_order_of_columns(tmp_path_factory, name, delimiter, order):
    path = tmp_path_factory.mktemp("votes") / "votes.csv"
    with path.open("w", newline="") as file:
        rows = [["left", "right", "winner", "note"], [name, "other", "right", "two\nlines"]]
        csv.writer(file, delimiter=delimiter).writerows([row[place] for place in order] for row in rows)
    assert read_votes(path).counts == {(" ".join(name.split()), "other"): (0, 1, 0)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row with the columns left, right, winner"),
        ("left,right,winner\n", "no votes"),
        ("left,right,winner\nx,y,both\n", "line 2: the winner is 'both'"),
        ("left,right,winner\nx,y,left\n\n,y,left\n", "line 4: a model's name is missing"),
        ("left,right,winner\nb,a,a\n", "names both a side and the other model"),
        ("left,right,winner\nx,large,y,left\n", "line 2: more cells"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_a_vote_file_that_cannot_be_read_names_the_line_and_the_fix(tmp_path, content, message):
    with pytest.raises(PermanentError, match=message):
        read_votes(saved(tmp_path, content))


async def test_rate_prints_the_best_first_and_keeps_groups_apart(tmp_path):
    path = saved(tmp_path, CLEAN + "Bob,[red]Eve,left\nx,y,right\n")
    ratings = json.loads((await finished(TILTYARD, "rate", path, "--json")).out)
    assert list(ratings) == ["Café 7B", "Bob", "[red]Eve", "y", "x"]
    assert ratings["Bob"]["battles"] == 5 and ratings["Bob"]["low"] < ratings["Bob"]["rating"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    first, second = (await finished(TILTYARD, "rate", path, env=ascii_only)).out.split("do not compare")
    assert "[red]Eve" in first and "\ny " in second


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('left,right,winner,note\nx,y,right,"close\nx,y,left,\nx,y,left,\n', "line 2: a quote opens a cell"),
        ('left;right;winner;note\n\nx;y;right;"close\nx;y;left;\nx;y;left;"far"\n', "line 3: a quote opens a cell"),
        ('left,right,winner,"note\nx,y,left,\n', "line 1: a quote opens a cell"),
        ('left,right,winner\nx,y,right\n"\nx,y,left\n', "line 3: a quote opens a cell"),
        ('left,right,winner\n"x,y,left\nx,y,left\nx",y,right\n', "line 4: a model's name spans lines"),
    ],
)
def test_a_stray_quote_is_refused_and_never_swallows_the_votes_after_it(tmp_path, content, message):
    with pytest.raises(PermanentError, match=message):
        read_votes(saved(tmp_path, content))


def test_quotes_that_lose_no_row_are_accepted(tmp_path):
    content = 'note;left;right;winner\n"two\nlines" ;x;y;left\n"Hi" she said;x;y;left\n5" tall;x;y;left\n'
    assert read_votes(saved(tmp_path, content)).counts == {("x", "y"): (3, 0, 0)}
