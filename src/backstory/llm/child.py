"""The marks of a session that Backstory itself started, which must fire no hook and not be kept."""

MODEL_CALL_VARIABLE = "BACKSTORY_MODEL_CALL"
MODEL_CALL_PREFIX = "backstory-model-call-"


def is_model_call_folder(cwd: str) -> bool:
    return cwd.replace("\\", "/").rstrip("/").rpartition("/")[2].startswith(MODEL_CALL_PREFIX)
