import asyncio

import sheetbend


async def show(request, call_next):
    print(request.client.transport, request.client.address, request.message.question[0], flush=True)
    return await call_next(request)


async def main():
    config = {"listen": ["tls://127.0.0.1:0", "https://127.0.0.1:0", "quic://127.0.0.1:0"]}
    async with sheetbend.Server(config, middleware=[show]) as server:
        print(server.ca_file, *server.urls, flush=True)
        await server.wait_stopped()


asyncio.run(main())
