"""Builds the shared library through which LiteRT loads gpuc as an external delegate.

The library embeds this Python, and finds gpuc in the environment that built it. usage: build_plugin.py FOLDER
"""

import sys
import sysconfig

import cffi

API = """
void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report_error)(const char *));
void tflite_plugin_destroy_delegate(void *delegate);
"""

CODE = f"""
import os, site
site.addsitedir({sysconfig.get_path("purelib")!r})
from gpuc_delegate import ffi

@ffi.def_extern()
def tflite_plugin_create_delegate(keys, values, count, report_error):
    try:
        from gpuc.litert import plugin
        # LiteRT's Python passes the count as an int, which leaves the upper half undefined.
        texts = [[os.fsdecode(ffi.string(array[n])) for n in range(count & 0xFFFFFFFF)] for array in (keys, values)]
        return ffi.cast("void *", plugin.create(dict(zip(*texts))))
    except BaseException as error:
        if report_error:
            report_error(f"gpuc: {{error}}".encode(errors="replace"))
        return ffi.NULL

@ffi.def_extern()
def tflite_plugin_destroy_delegate(delegate):
    if delegate:
        from gpuc.litert import plugin
        plugin.destroy(int(ffi.cast("uintptr_t", delegate)))
"""

if __name__ == "__main__":
    builder = cffi.FFI()
    builder.embedding_api(API)
    folder = sysconfig.get_config_var("LIBDIR")
    builder.set_source("gpuc_delegate", "", library_dirs=[folder], runtime_library_dirs=[folder])
    builder.embedding_init_code(CODE)
    print(builder.compile(sys.argv[1], target="libgpuc_delegate.so"))
