"""Uses every feature of the kitchen server with mcp 2. Arguments: a mode, then a URL or command."""

import json
import sys

import anyio
import mcp_types as types
from mcp import Client, StdioServerParameters

ANSWERS = {"dish": "pie", "sure": True, "word": "please"}
seen = {"logs": [], "progress": [], "notices": []}


async def elicit(context, params):
    if params.mode == "url":
        return types.ElicitResult(action="accept")
    fields = params.requested_schema["properties"]
    return types.ElicitResult(
        action="accept", content={k: ANSWERS[k] for k in ANSWERS if k in fields}
    )


async def sample(context, params):
    said = types.TextContent(type="text", text="Hi.")
    return types.CreateMessageResult(role="assistant", content=said, model="none")


async def roots(context):
    return types.ListRootsResult(roots=[types.Root(uri="file:///srv")])


async def log(params):
    seen["logs"].append(params.level)


async def progress(done, total, message):
    seen["progress"].append(done)


async def notice(message):
    seen["notices"].append(getattr(message, "method", ""))


async def text_of(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).content[0].text


async def hear_changes(client):
    async def change():
        await client.call_tool("touch", {"uri": "note://today"})
        await client.call_tool("grow", {"names": ["fresh"]})

    if client.protocol_version >= "2026":
        watched = {"tools_list_changed": True, "resource_subscriptions": ["note://today"]}
        async with client.listen(**watched) as events:
            await change()
            return len([await events.__anext__(), await events.__anext__()])
    await client.subscribe_resource("note://today")
    await change()
    wanted = {"notifications/resources/updated", "notifications/tools/list_changed"}
    while not wanted <= set(seen["notices"]):
        await anyio.sleep(0.01)
    return len(wanted)


async def main(mode, server, *args):
    target = server if "://" in server else StdioServerParameters(command=server, args=list(args))
    client = Client(
        target,
        mode=mode,
        elicitation_callback=elicit,
        sampling_callback=sample,
        list_roots_callback=roots,
        logging_callback=log,
        log_level="info",
        message_handler=notice,
    )
    async with client:
        await client.call_tool("count", {"steps": [1, 2]}, progress_callback=progress)
        await client.call_tool("chatter")
        meal = {"name": "meal", "value": "d"}
        recipe = types.PromptReference(type="ref/prompt", name="recipe")
        report = {
            "version": client.protocol_version,
            "tool": (await client.list_tools()).tools[0].name,
            "sum": await text_of(client, "add", a=2, b=3),
            "header": await text_of(client, "regional", region="é"),
            "object": (await client.call_tool("point", {"x": 1})).structured_content,
            "blocks": [block.type for block in (await client.call_tool("blocks")).content],
            "error": (await client.call_tool("fail", {"kind": "tool"})).is_error,
            "resource": (await client.list_resources()).resources[0].name,
            "template": (await client.list_resource_templates()).resource_templates[0].name,
            "text": (await client.read_resource("table://7")).contents[0].text,
            "blob": (await client.read_resource("note://logo")).contents[0].blob,
            "prompt": (await client.list_prompts()).prompts[0].name,
            "messages": len((await client.get_prompt("gallery")).messages),
            "asking prompt": (await client.get_prompt("tailored")).messages[0].content.text,
            "completion": (await client.complete(recipe, meal)).completion.values,
            "form": json.loads(await text_of(client, "order"))["dish"],
            "rows": json.loads(await text_of(client, "entries")).count("row"),
            "url": await text_of(client, "pay"),
            "sampling and roots": await text_of(client, "consult"),
            "changes": await hear_changes(client),
            "logs": seen["logs"],
            "progress": seen["progress"],
        }
    print(json.dumps(report))


anyio.run(main, *sys.argv[1:])
