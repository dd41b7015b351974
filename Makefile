PYTHON ?= python3
# RLlib pins the oldest gymnasium that we support, so its environment tests that too.
OLD_GYMNASIUM_TESTS := tests/envs tests/credit/test_rewards.py tests/stile/test_stile.py
export OMP_NUM_THREADS ?= 1

.PHONY: train docs test lint test-main test-ray

train: .venv/zoo.installed
	.venv/bin/sb3-vr train --algo svr_dqn --env Acrobot-v1 --seed 0 --progress --log-interval -2 \
		--eval-freq 20000 --eval-episodes 20

docs: .venv/all.installed
	.venv/bin/mkdocs build --strict

# Ray has no build for Python 3.10.
test: lint docs test-main $(shell $(PYTHON) -c 'import sys; print("test-ray" * (sys.version_info >= (3, 11)))')

lint: .venv/all.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

test-main: .venv/all.installed
	.venv/bin/pytest -q -n auto --maxprocesses 4 --ignore tests/rllib --ignore tests/compare/test_ray.py

# Two runs, since a process can join only one cluster.
test-ray: .venv-ray/ray.installed
	.venv-ray/bin/pytest -q tests/compare/test_ray.py $(OLD_GYMNASIUM_TESTS)
	.venv-ray/bin/pytest -q tests/rllib

# $(call install,CONSTRAINTS,EXTRAS). torch goes first, so that no other package's range picks its build.
define install
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -c $(1) torch
	$(@D)/bin/pip install -q -c $(1) -e '.[$(2)]'
	touch $@
endef

.venv/zoo.installed: pyproject.toml constraints.txt
	$(call install,constraints.txt,zoo)

MAIN_EXTRAS := zoo,mujoco,atari,dev,docs
.venv/all.installed: pyproject.toml constraints.txt
	$(call install,constraints.txt,$(MAIN_EXTRAS))

RAY_EXTRAS := zoo,mujoco,ray,dev
.venv-ray/ray.installed: pyproject.toml constraints-ray.txt
	$(call install,constraints-ray.txt,$(RAY_EXTRAS))
