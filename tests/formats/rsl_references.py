"""Parse a JSON list of RSL texts with libglobus-rsl and with ARC. Only Debian's Python has `arc`.

For each text it prints what each parser made of it, or null for a refusal. Nothing is submitted or fetched.
"""

import ctypes
import json
import sys
from ctypes import c_char_p, c_int, c_void_p

import arc

LIBRARY = ctypes.CDLL("libglobus_rsl.so.2")
OPERATORS = {1: "=", 2: "!=", 3: ">", 4: ">=", 5: "<", 6: "<=", 8: "&", 9: "|", 10: "+"}


def call(name, result, *arguments):
    function = getattr(LIBRARY, f"globus_{name}")
    function.restype = result
    return function(*(c_void_p(each) if isinstance(each, int) else each for each in arguments))


def items(cell):
    while cell:
        yield call("list_first", c_void_p, cell)
        cell = call("list_rest", c_void_p, cell)


def value_of(node):
    if call("rsl_value_is_literal", c_int, node):
        return call("rsl_value_literal_get_string", c_char_p, node).decode()
    return [value_of(each) for each in items(call("rsl_value_sequence_get_value_list", c_void_p, node))]


def tree_of(node):
    if call("rsl_is_boolean", c_int, node):
        members = items(call("rsl_boolean_get_operand_list", c_void_p, node))
        return [OPERATORS[call("rsl_boolean_get_operator", c_int, node)], [tree_of(each) for each in members]]
    name = call("rsl_relation_get_attribute", c_char_p, node).decode().lower().replace("_", "")
    values = value_of(call("rsl_relation_get_value_sequence", c_void_p, node))
    return [OPERATORS[call("rsl_relation_get_operator", c_int, node)], name, values]


def by_globus(text):
    node = call("rsl_parse", c_void_p, text.encode())
    symbols = ctypes.byref(c_void_p())
    hashing = LIBRARY.globus_hashtable_string_hash, LIBRARY.globus_hashtable_string_keyeq
    call("symboltable_init", c_int, symbols, *hashing)
    call("symboltable_create_scope", c_int, symbols)
    return tree_of(node) if node and call("rsl_eval", c_int, node, symbols) == 0 else None


def by_arc(text):
    jobs = arc.JobDescriptionList()
    if not arc.JobDescription.Parse(text, jobs, "nordugrid:xrsl", ""):
        return None
    return [
        {
            "executable": [job.Application.Executable.Path],
            "arguments": list(job.Application.Executable.Argument),
            "environment": [list(pair) for pair in job.Application.Environment],
        }
        for job in jobs
    ]


if __name__ == "__main__":
    call("module_activate", c_int, LIBRARY.globus_i_rsl_module)
    json.dump([{"globus": by_globus(text), "arc": by_arc(text)} for text in json.load(sys.stdin)], sys.stdout)
