BIN := .venv/bin
DEMO := build/demo
FLATC = flatc --python --gen-onefile -o $(1) schema/compiled_model.fbs

.PHONY: demo test bench check-fixtures check-install check-mobile fuzz plugin runner lint operators accessors check-accessors setup setup-dev

demo: setup
	@mkdir -p $(DEMO)
	@cp "$$($(BIN)/python -m fixtures.download face_detection_short_range.tflite)" $(DEMO)/face.tflite
	@cp "$$($(BIN)/python -m fixtures.download astronaut.png)" $(DEMO)/astronaut.png
	$(BIN)/gpuc compile $(DEMO)/face.tflite -o $(DEMO)/face.gpuc
	$(BIN)/gpuc inspect $(DEMO)/face.gpuc
	$(BIN)/gpuc run $(DEMO)/face.gpuc -i $(DEMO)/astronaut.png --range -1,1
	$(BIN)/python examples/detect_faces.py $(DEMO)/face.gpuc $(DEMO)/astronaut.png $(DEMO)/faces.png

test: setup-dev plugin runner
	$(BIN)/pytest -n 2

bench: setup-dev
	@$(BIN)/python -m benchmarks $(ARGS)

check-fixtures: setup-dev
	@mkdir -p build/checks
	set -e; for model in colours.onnx colours.tflite; do \
		$(BIN)/gpuc compile fixtures/$$model -o build/checks/$$model.gpuc; \
		$(BIN)/gpuc compile fixtures/$$model -o build/checks/$$model.mali.gpuc --target mali --precision fp16; \
		$(BIN)/gpuc check build/checks/$$model.*gpuc --source fixtures/$$model --baseline build/checks/$$model.gpuc \
			--target mali --max-size 32KiB --max-memory 8KiB --max-dispatches 3 --junit build/checks/$$model.xml; \
	done
	$(BIN)/gpuc compile fixtures/embedding.onnx --dim length=16 -o build/checks/embedding.gpuc
	$(BIN)/gpuc check build/checks/embedding.gpuc --source fixtures/embedding.onnx --target portable

check-install: setup-dev
	@scripts/apt-install.sh "to install from a git URL" git
	@$(BIN)/python scripts/check_install.py

fuzz: setup-dev
	$(BIN)/pip install --quiet --disable-pip-version-check atheris
	set -e; for kind in artifact tflite onnx; do $(BIN)/python -m scripts.fuzz $$kind $(ARGS); done

check-mobile: setup-dev
	@scripts/apt-install.sh "to run mobile GPUs' drivers" debian-archive-keyring mmdebstrap qemu-user-static
	@$(BIN)/python -m scripts.check_mobile $(ARGS)

plugin: setup-dev
	@scripts/apt-install.sh "to build the plugin" gcc libc6-dev $$(test "$$(readlink -f $(BIN)/python | xargs dirname)" = /usr/bin && echo python3-dev)
	@$(BIN)/python scripts/build_plugin.py build/plugin

runner:
	@scripts/apt-install.sh "to build the C++ runner" g++ flatbuffers-compiler libflatbuffers-dev libegl-dev libgles-dev zlib1g-dev
	flatc --cpp --scoped-enums -o build/runner schema/compiled_model.fbs
	$(CXX) -std=c++17 -O1 -Wall -Werror -Ibuild/runner examples/runner.cpp -o build/runner/runner -lEGL -lGLESv2 -lz

lint: setup-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

operators: setup
	$(BIN)/python scripts/operator_table.py

accessors:
	@scripts/apt-install.sh "to compile the schema" flatbuffers-compiler
	$(call FLATC,gpuc/artifact/generated)

check-accessors:
	@scripts/apt-install.sh "to compile the schema" flatbuffers-compiler
	$(call FLATC,build/accessors)
	@diff -r -x __pycache__ build/accessors gpuc/artifact/generated || { \
		echo "The accessors differ from what $$(flatc --version) makes. Run 'make accessors' with flatc 2.0.8."; exit 1; }

setup:
	@scripts/setup.sh

setup-dev:
	@scripts/setup.sh dev
