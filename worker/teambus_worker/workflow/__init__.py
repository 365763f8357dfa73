"""Workflows: a leader that is the user's asyncio code.

The function runs on an event loop of its own, and only its history moves it. Each item is handed over when every branch
waits, so the same history always brings the function to the same place, in whichever process.

Read in this order:
    context     what the function is given
    loop        its event loop, which knows when all branches wait
    guard       refusing I/O outside a step
    history     what it has been told, and which of that it has yet to see
    execution   one run of the function: the calls that it asks for, and handing it their results
    clock       its time and its timers
    notes       what else it read, kept so that every run reads the same
    run         one turn: running its steps, and opening its other calls
    steps       one plain step
    values      giving stored JSON its type again
    failure     what a retry may do after the function has raised
    leader      the agent, which keeps the functions that wait
"""
