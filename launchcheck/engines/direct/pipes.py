"""The near ends of the pipes to other hosts' agents (node/remote.py). They run in a thread, so that the beat goes on."""

import asyncio
import contextlib
import json
import resource
import threading
import time
from asyncio.subprocess import PIPE
from concurrent.futures import Future

from launchcheck.agent.agent import Message
from launchcheck.agent.bundle import pack
from launchcheck.agent.remote import BEAT_S, SILENCE_S
from launchcheck.engines.connection import Messages
from launchcheck.engines.direct.boot import READY
from launchcheck.model.redaction import end_of, shortened

_LOGINS_AT_ONCE = 32
_LONGEST_LINE_BYTES = 64 * 2**20


class _Pipe:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self._said = b""
        self._answers: asyncio.Queue[Message | None] = asyncio.Queue()
        self._heard = time.monotonic()
        self._tasks = [asyncio.create_task(self._read_errors(process.stderr))]
        self.lost: Message | None = None

    async def _read_errors(self, errors: asyncio.StreamReader) -> None:
        while chunk := await errors.read(4096):
            self._said = (self._said + chunk)[-8192:]

    async def log_in(self, script: str, bundle: str) -> None:
        self._input.write(script.encode(errors="surrogateescape"))
        while (line := await self._output.readline()) and line.strip() != READY.encode():
            continue  # whatever the login prints
        if line:
            self._input.write(bundle.encode() + b"\n")
            line = await self._output.readline()  # its first beat
        self._heard = time.monotonic()
        self._tasks += [asyncio.create_task(self._read()), *([asyncio.create_task(self._beat())] if line else [])]

    async def _read(self) -> None:
        with contextlib.suppress(ValueError):
            while line := await self._output.readline():
                self._heard = time.monotonic()
                if line.strip():
                    self._answers.put_nowait(json.loads(line))
        await asyncio.wait([asyncio.create_task(self._process.wait()), self._tasks[0]], timeout=1)
        self.give_up("the agent ended")

    async def _beat(self) -> None:
        while not self.lost and time.monotonic() < self._heard + SILENCE_S:
            self._input.write(b"\n")
            await asyncio.sleep(BEAT_S)
        self.give_up(f"no sign of life for {SILENCE_S:.0f} s")

    def give_up(self, reason: str) -> Message:
        if self.lost is None:
            status = self._process.returncode
            lines = [line.strip() for line in end_of(self._said.decode(errors="replace"), 4096).splitlines()]
            said = [line for line in lines if line.strip("@ ") and not line.startswith("Warning: Permanently")]
            self.lost = {"lost": shortened(said[-1], 300) if said and status is not None else reason, "status": status}
            self._answers.put_nowait(None)
            with contextlib.suppress(ProcessLookupError):
                self._process.terminate()
        return self.lost

    async def ask(self, message: Message) -> Message:
        if self.lost is None and message["do"] == "leave":
            self._tasks[-1].cancel()
            self._input.close()
            await self._process.wait()
            return {}
        if self.lost is None:
            self._input.write(json.dumps(message).encode() + b"\n")
            answer = await self._answers.get()
            if answer is not None:
                return answer
        return self.give_up("")


class Pipes:
    def __init__(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # three files for each host
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 2**16), most))
        self._bundle = pack()
        self._pipes: dict[str, _Pipe] = {}
        self._logins = asyncio.Semaphore(_LOGINS_AT_ONCE)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def ask(self, messages: Messages, timeout_s: float) -> "Future[Messages]":
        async def ask_all() -> Messages:
            answers = await asyncio.gather(*(self._ask(host, each, timeout_s) for host, each in messages.items()))
            return dict(zip(messages, answers, strict=True))

        return asyncio.run_coroutine_threadsafe(ask_all(), self._loop)

    async def _ask(self, host: str, message: Message, timeout_s: float) -> Message:
        try:
            work = self._connect(host, message) if message["do"] == "connect" else self._pipes[host].ask(message)
            return await asyncio.wait_for(work, timeout_s)
        except asyncio.TimeoutError:
            reason = f"no answer in {timeout_s:.0f} s"
            return self._pipes[host].give_up(reason) if host in self._pipes else {"lost": reason}
        except (OSError, ValueError, KeyError) as error:
            return {"lost": str(error)}

    async def _connect(self, host: str, order: Message) -> Message:
        async with self._logins:
            self._pipes[host] = pipe = _Pipe(
                await asyncio.create_subprocess_exec(
                    *order["argv"],
                    env=order["env"],
                    cwd=order["cwd"],
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=PIPE,
                    limit=_LONGEST_LINE_BYTES,
                )
            )
            await pipe.log_in(order["script"], self._bundle)
        return await pipe.ask({"do": "greet"})
