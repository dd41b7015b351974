PYTHON ?= python$(shell cat .python-version)
# RLlib pins the oldest gymnasium that we support, so its environment tests that too.
OLD_GYMNASIUM_TESTS := tests/envs tests/credit/test_rewards.py tests/stile/test_stile.py
export OMP_NUM_THREADS ?= 1

.PHONY: train docs test lint test-main test-ray

train: .venv/zoo.installed
	.venv/bin/sb3-vr train --algo svr_dqn --env Acrobot-v1 --seed 0 --progress --log-interval -2 \
		--eval-freq 20000 --eval-episodes 20

docs: .venv/all.installed
	.venv/bin/mkdocs build --strict

test: lint docs test-main test-ray

lint: .venv/all.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

test-main: .venv/all.installed
	.venv/bin/pytest -q -n auto --maxprocesses 4 --ignore tests/rllib --ignore tests/compare/test_ray.py

# Two runs, since a process can join only one cluster. After it has, its forked children die.
test-ray: .venv-ray/ray.installed
	.venv-ray/bin/python -m pytest -q $(OLD_GYMNASIUM_TESTS) tests/compare/test_ray.py
	.venv-ray/bin/python -m pytest -q tests/rllib

# torch goes first, so that no other package's range picks its build.
.venv/zoo.installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install -q -c constraints.txt torch
	.venv/bin/pip install -q -c constraints.txt -e '.[zoo]'
	touch $@

# Box2D has no wheel. Its build needs swig, which an isolated build would not find.
.venv/all.installed: .venv/zoo.installed
	.venv/bin/pip install -q -c constraints.txt -e '.[zoo,mujoco,atari,dev,docs]'
	PATH="$(CURDIR)/.venv/bin:$$PATH" CXXFLAGS="-O1 -g0" pip install -q --no-build-isolation box2d-py==2.3.8
	touch $@

# It borrows torch and the rest from .venv, and holds only what differs.
SITE := -c 'import site; print(site.getsitepackages()[0])'
.venv-ray/ray.installed: .venv/all.installed constraints-ray.txt
	test -x .venv-ray/bin/pip || $(PYTHON) -m venv .venv-ray
	.venv/bin/python $(SITE) > "$$(.venv-ray/bin/python $(SITE))/main.pth"
	.venv-ray/bin/pip install -q -c constraints-ray.txt -e '.[zoo,mujoco,ray,dev]'
	touch $@
