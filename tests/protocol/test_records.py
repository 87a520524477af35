"""The typed attributes over a peer's JSON."""

from mcpgreen import ElicitRequest, PromptInfo, ToolInfo


def test_records_share_no_default():
    tool, question = {"name": "t"}, {"message": "m"}
    ToolInfo.from_wire(tool).input_schema["properties"] = {"a": {}}
    ElicitRequest.from_wire(question).schema["properties"] = {"a": {}}
    PromptInfo.from_wire(tool).arguments.append(None)
    assert ToolInfo.from_wire({"name": "other"}).input_schema == {"type": "object"}
    assert ElicitRequest.from_wire({"message": "other"}).schema == {}
    assert PromptInfo.from_wire({"name": "other"}).arguments == []
