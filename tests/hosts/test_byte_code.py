import io
import platform
import zipfile

import pytest

from sb3_vr import STILE, SVRDQN


def as_from_python_3_11(model):
    saved, changed = io.BytesIO(), io.BytesIO()
    model.save(saved)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name == "system_info.txt":
                content = content.replace(platform.python_version().encode(), b"3.11.7")
            target.writestr(name, content)
    return changed


@pytest.mark.parametrize("cls", [STILE, SVRDQN])
def test_a_schedule_from_another_python_is_named_and_can_be_given_again(cls, tmp_path):
    model = cls("MlpPolicy", "CartPole-v1", learning_rate=lambda left: left / 100)
    file = as_from_python_3_11(model)
    (tmp_path / "old.zip").write_bytes(file.getvalue())
    for source in (file, tmp_path / "old"):
        with pytest.raises(ValueError, match=r"Python 3\.11.*custom_objects=\{'learning_rate': \.\.\.\}"):
            cls.load(source)
    assert cls.load(file, custom_objects={"learning_rate": 0.25}).lr_schedule(1) == 0.25
    assert cls.load(file, learning_rate=0.25).lr_schedule(1) == 0.25
    model.save(tmp_path / "new")
    assert cls.load(tmp_path / "new").lr_schedule(0.5) == 0.005


def test_a_file_without_functions_opens_under_any_python():
    assert SVRDQN.load(as_from_python_3_11(SVRDQN("MlpPolicy", "CartPole-v1", gamma=0.5))).gamma == 0.5
