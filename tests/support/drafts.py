"""Drafts of `init`, and what a user does with one that leaves a choice open."""

import re
import tomllib

from support.commands import invoke
from transsmap_shared.study import Study


def drafted(*arguments):
    done = invoke("init", *arguments)
    assert done.code == 0, done.err
    return Study.from_dict(tomllib.loads(done.out))


def choose(text, meaning):
    """Take the # off the answer that begins so, and delete the line that says CHOOSE."""
    text = re.sub(
        rf"(?m)^# {re.escape(meaning)}.*\n(#   .*\n)*", lambda found: found[0].replace("#   ", ""), text, count=1
    )
    return Study.from_dict(tomllib.loads(re.sub('.*"CHOOSE: .*', "", text)))


def answers(text):
    """The study under each answer to a draft's one question."""
    return [choose(text, meaning) for meaning in re.findall(r"(?m)^# (\S.*:)$", text)]
