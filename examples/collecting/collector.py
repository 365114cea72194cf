from reachbus.agents import Agent, Context, ReachError

MOST_PAGES = 200

agent = Agent()


@agent.on("prices.collect")
async def collect(ctx: Context, body: object) -> int:
    items = {}
    for number in range(1, MOST_PAGES + 1):
        page = await ctx.call("catalogue.page", {"page": number})
        # An item can show on two pages, if the list moves while it is read.
        items |= {item["SKU"]: item for item in page["items"]}
        if not page["next"]:
            break
    else:
        raise ReachError("too_large", f"The list has more than {MOST_PAGES} pages.")
    rows = [item | {"Price": float(item["Price"])} for item in items.values()]
    sheet = await ctx.call("sheet.export", {"name": "prices.xlsx", "rows": rows})
    await ctx.notify("buyers", f"{len(rows)} items.", title="Price list", files=[sheet["file"]])
    return len(rows)


agent.run()
