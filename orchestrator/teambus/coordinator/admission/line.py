"""Sessions that wait for room. Their users take turns, and each user's sessions go in the order that they came."""

from collections import OrderedDict


class Line:
    def __init__(self) -> None:
        self._users = OrderedDict[str, OrderedDict[str, None]]()
        """In the order of their turns, each with the keys of its sessions."""
        self._user_of: dict[str, str] = {}
        self._served_last: str | None = None

    def __len__(self) -> int:
        return len(self._user_of)

    def __contains__(self, key: str) -> bool:
        return key in self._user_of

    def add(self, key: str, user: str) -> None:
        if key not in self._user_of:
            self._user_of[key] = user
            self._users.setdefault(user, OrderedDict())[key] = None

    def next(self) -> str:
        """Returns the session whose turn it is."""
        self._send_last_to_back()
        return next(iter(next(iter(self._users.values()))))

    def serve(self, key: str) -> None:
        """Removes the session, and counts that as its user's turn."""
        self._send_last_to_back()
        self._served_last = self._user_of[key]
        self.remove(key)

    def remove(self, key: str) -> None:
        user = self._user_of.pop(key)
        del self._users[user][key]
        if not self._users[user]:
            del self._users[user]

    def _send_last_to_back(self) -> None:
        """Not until the next turn, so that a user who has come meanwhile goes first."""
        if self._served_last is not None and self._served_last in self._users:
            self._users.move_to_end(self._served_last)
        self._served_last = None
