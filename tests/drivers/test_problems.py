"""Every error, reason and alarm has a code with arguments."""

import ast
import pickle
import string
from collections import defaultdict

import numpy as np

from nirmill_agent.protocol.results import Result, reasons_of, stated
from nirmill_agent.protocol.wire import decode, encode
from nirmill_drivers.audience import option, options_in, respelling
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from tests.support.deployment import CHECKOUT
from tests.support.hub import result

PYTHONS_OWN = {"ValueError", "OSError", "TimeoutError", "AttributeError", "NotImplementedError"}
WORDS = ast.Constant | ast.JoinedStr | ast.BinOp


def calls():
    """Yield the place of each call in the source that makes a problem, its name and itself."""
    for package in ("agent", "drivers", "training", "nirmill"):
        for file in (CHECKOUT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
                is_error = name.endswith("Error") and "." not in name and name not in PYTHONS_OWN
                if is_error or name in ("Problem", "source.error", "HTTPException"):
                    yield f"{file.name}:{node.lineno}", name, node


def test_no_error_is_words_alone_and_each_code_has_one_wording():
    wordings, uncoded = defaultdict(set), []
    for place, name, call in calls():
        texts = [each for each in call.args if isinstance(each, WORDS)]
        if name == "HTTPException":
            uncoded += [place] * len(texts[1:])
        elif len(texts) == 2 and all(isinstance(each, ast.Constant) for each in texts):
            code, words = (each.value for each in texts)
            wordings[code].add(words)
            fields = {field for _, field, _, _ in string.Formatter().parse(words) if field}
            assert fields <= {each.arg for each in call.keywords}, place
        elif texts:
            uncoded.append(place)
    assert len(wordings) > 500
    assert uncoded == []
    assert {code: words for code, words in wordings.items() if len(words) > 1} == {}


def test_a_reason_keeps_its_code_and_arguments_through_a_message():
    cause = InputError("dim", "the lamp is at {level:.0%}", level=np.float32(0.5))
    reason = Problem("left_out", "probe {n} of {id}: {why}", n=np.int64(2), id="{T7}", why=cause)
    sent = decode(encode(stated(result(reasons=[reason, "a plugin's words"]))), Result)
    assert sent["reasons"] == ["probe 2 of {T7}: the lamp is at 50%", "a plugin's words"]
    own, foreign = reasons_of(sent)
    assert (own.code, own.arguments["n"], foreign.code) == ("left_out", 2, "other")
    assert [part.arguments for part in own.parts("dim")] == [{"level": 0.5}]


def test_an_error_names_its_options_also_from_another_process_and_not_by_its_words():
    with respelling({"sheet": "lab_sheet"}):
        inner = InputError("which", "{cell} is odd; give {it}", cell="axis=", it=option("sheet"))
    error = pickle.loads(pickle.dumps(InputError(Problem.at("lab.xlsx", inner))))
    assert str(error) == "lab.xlsx: axis= is odd; give lab_sheet="
    assert options_in(error.problem) == ["lab_sheet"]
