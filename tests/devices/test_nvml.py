import pynvml

from pytest_gpuperf.devices.cuda.nvml import read_environment


def test_an_unsupported_query_is_recorded_as_unknown(monkeypatch):
    def unsupported(*arguments):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "580.1")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByPciBusId", lambda bus: object())
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMaxClockInfo", unsupported)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetEnforcedPowerLimit", lambda card: 700_000)
    assert read_environment("0000:01:00.0") == {
        "driver": "580.1",
        "max_sm_clock_mhz": "unknown",
        "power_limit_w": "700",
    }
