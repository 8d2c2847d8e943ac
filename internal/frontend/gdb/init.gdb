# Commands for debugging a reprise recording. They need no Python.
define when
  monitor when
end
document when
Print the number of the last completed event.
end

define checkpoint
  dont-repeat
  if $argc == 0
    monitor checkpoint
  else
    monitor checkpoint $arg0
  end
end
document checkpoint
Remember this point in the recording, for "restart".
Usage: checkpoint [LABEL]
end

define info checkpoints
  monitor info checkpoints
end
document info checkpoints
List the checkpoints.
end

define delete checkpoint
  monitor delete checkpoint $arg0
end
document delete checkpoint
Delete a checkpoint.
Usage: delete checkpoint N
end

define restart
  dont-repeat
  if $argc == 0
    monitor goto
  else
    monitor goto c$arg0
  end
  run
end
document restart
Go to a checkpoint, or to the beginning.
Usage: restart [N]
end

define seek
  dont-repeat
  monitor goto $arg0
  run
end
document seek
Go to just after an event.
Usage: seek EVENT
end

define reprise-pin-thread
  maintenance flush register-cache
  set $_reprise_segment = $cs
  monitor pin-thread
end
document reprise-pin-thread
Tell reprise which thread is selected, since a backward step names none.
end
define reprise-line-steps
  if $_gdb_setting("can-use-hw-watchpoints")
    eval "monitor line-steps $arg0 %d", $_gdb_major
  end
end
document reprise-line-steps
Tell reprise that steps are by lines, so that it can skip a loop within one.
end
define hook-reverse-stepi
  reprise-pin-thread
end
define hook-reverse-nexti
  reprise-pin-thread
end
define hook-reverse-step
  reprise-pin-thread
  reprise-line-steps into
end
define hook-reverse-next
  reprise-pin-thread
  reprise-line-steps over
end

# Leaving a recording loses nothing.
define hook-quit
  set confirm off
end

set non-stop off
set unwindonsignal on
set breakpoint pending on
# A long seek is one packet.
set remotetimeout 100000
