"""The threads of a CPU device. A table of commands is one native call, in which the calling thread takes part."""

import os
import struct
import threading
from collections.abc import Sequence

import numpy as np

from convolt.backends.cpu.memory import aligned_bytes
from convolt.backends.cpu.scheduler import BOARD_BYTES, COMMAND, SEAT, held_lock, scheduler
from convolt.backends.device import Addressed
from convolt.cores import usable_cores
from convolt.scalar.index import round_up

_PAGE = 4096


class Table:
    def __init__(self, commands: Sequence[tuple[int, int, int]], scratch_bytes: int, owns: object) -> None:
        """A command is (kernel, arguments, workgroups). The first two are addresses in what the table `owns`."""
        self.rows, self._owns = np.array([*(each for each in commands if each[2]), (0, 0, 0)], COMMAND), owns
        self.address, self.scratch_bytes = self.rows.ctypes.data, scratch_bytes


class Team:
    """Callers on several threads get a crew each as far as the cores go round, and otherwise take turns."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._process, self._crews = 0, list[_Crew]()

    def run(self, table: Table, memories: Sequence[Addressed]) -> None:
        if self._process != os.getpid():  # threads do not survive a fork
            self._crews = [_Crew(self.size) for _ in range(max(usable_cores() // self.size, 1))]
            self._process = os.getpid()
        for crew in self._crews:
            if not crew.turn.locked():
                break
        else:
            self._crews = [crew, *(each for each in self._crews if each is not crew)]  # the next waits elsewhere
        with crew.turn:
            crew.run(table, struct.pack(f"{len(memories)}Q", *[each.address for each in memories]))


class _Crew:
    """Its helpers start with its first table, and last as long as the process."""

    def __init__(self, size: int) -> None:
        self.turn, self._size, self._seated = threading.Lock(), size, 1
        self._board, self._scratch = aligned_bytes(BOARD_BYTES + size * SEAT.itemsize), np.empty((size, 0), np.uint8)
        self._board[:] = 0
        self._seats, self._address = self._board[BOARD_BYTES:].view(SEAT), self._board.ctypes.data
        self._seats["lock"], self._scheduler = [held_lock() for _ in range(size)], scheduler()

    def run(self, table: Table, addresses: bytes) -> None:
        if self._scratch.shape[1] < table.scratch_bytes:
            scratch = aligned_bytes(self._size * round_up(table.scratch_bytes, _PAGE)).reshape(self._size, -1)
            self._seats["scratch"], self._scratch = [row.ctypes.data for row in scratch], scratch
        while self._seated < self._size:
            seat, self._seated = self._seated, self._seated + 1
            threading.Thread(target=self._help, args=(seat,), name="convolt", daemon=True).start()
        self._scheduler.lead(self._address, self._size, table.address, addresses)

    def _help(self, seat: int) -> None:
        """Its frame keeps the board and the code alive, even while Python shuts down."""
        self._scheduler.help(self._address, self._size, seat)
