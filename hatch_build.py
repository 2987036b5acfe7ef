"""Compiles the hot modules, if they can be: into the wheel, or for an editable install into the checkout."""

import os
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileHook(BuildHookInterface):
    def initialize(self, version, build_data):
        sys.path.insert(0, self.root)
        from sheetbend.compiled import BUILT
        from sheetbend.compiled.build import try_to_build

        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            if not os.environ.get("SHEETBEND_PLAIN"):  # the Makefile compiles afterwards, where pip hides no progress
                try_to_build(Path(BUILT))
            return
        build_data["force_include"]["conf"] = "sheetbend/conf"  # for `sheetbend init`
        if try_to_build(folder := Path(self._scratch.name, "built")):
            build_data["force_include"][str(folder)] = "sheetbend/compiled/built"
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
