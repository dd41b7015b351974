import base64
import re
import zipfile
from pathlib import Path

import numpy as np

import sb3_vr

RELEASED = Path(__file__).with_name("5cd6fff")


def private_paths_in(folder):
    """Our modules and classes that the files in ``folder`` name by other than a public path."""
    texts = []
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        archive = zipfile.ZipFile(path) if zipfile.is_zipfile(path) else None
        texts += [archive.read(name) for name in archive.namelist()] if archive else [path.read_bytes()]
    pickles = [base64.b64decode(found) for text in texts for found in re.findall(rb'":serialized:": "(.*?)"', text)]
    # SB3 also lists each class's methods as text for people, which is never read back.
    texts = [re.sub(rb'"<[^"]*>"', b"", text) for text in texts]
    names = {name.decode() for text in texts + pickles for name in re.findall(rb"sb3_vr(?:\.\w+)+", text)}
    public = {f"sb3_vr.{name}" for name in (*sb3_vr.__all__, "rllib")}
    return {name for name in names - public if not re.fullmatch(r"sb3_vr\.rllib\.[A-Z]\w+", name)}


def assert_holds_format_1(state, released):
    """Each array of a released imitation state is found in the migrated one."""
    moved = {"credit_inputs": state["credit.rows"], "credit_episodes": []}
    if len(released["credit_episodes"]):
        names = ("length", "sums", "first", "terminated", "payment")
        moved["credit_episodes"] = np.column_stack([state[f"credit.spans.{name}"] for name in names])
    for name in set(released) - {"version", "paid_early", "rewarded_share", "threshold_ratio"}:
        np.testing.assert_array_equal((dict(state) | moved)[name], released[name], name)
