"""Running stored tasks again, against today's code, with no effect on the world.

The real core decides, and the real loop takes each turn. Whatever would reach outside is answered from the log.

Read in this order:
    stored      a copy of a session in memory
    export      that copy as a file
    recording   what one task did, read from its changes
    playback    handing that out again, in order
    turn        a turn that runs no code of a tool, a function agent or a remote member
    workflows   a workflow's function, given its recorded history
    cast        a team's code, opened for replays
    driver      one task, from its recorded past to its end
    compare     what differs
    run         choosing the tasks, from a file or a bus
"""
