"""Sessions of ONNX Runtime that have Ridgeline's provider."""

import functools

import onnx
import onnxruntime

import ridgeline.ort

NAME = "RidgelineExecutionProvider"


@functools.cache
def devices_of(name):
    onnxruntime.register_execution_provider_library(name, ridgeline.ort.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]


def session_of(model, options=None, config=None, name=NAME, log_level=2):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = log_level
    settings.add_provider_for_devices(devices_of(name), options or {})
    for key, value in (config or {}).items():
        settings.add_session_config_entry(key, str(value))
    return onnxruntime.InferenceSession(model, settings, enable_fallback=False)


def compiled(model, options=None, **settings):
    """The session, and the operators of the model that holds its engines."""
    path = model.with_name("compiled.onnx")
    config = {"ep.context_enable": 1, "ep.context_file_path": path}
    session = session_of(model, options, config, **settings)
    return session, [node.op_type for node in onnx.load(path).graph.node]
