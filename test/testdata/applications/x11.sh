# needs: Xvfb xdpyinfo xwd xlogo xwininfo
export DISPLAY=:7
Xvfb $DISPLAY -nolisten tcp -nolisten unix -noreset -screen 0 320x240x24 2>log &
server=$!
until xdpyinfo >/dev/null 2>&1; do sleep 0.05; done
xlogo &
until xwininfo -name xlogo 2>/dev/null | grep IsViewable; do sleep 0.05; done
xwd -root | sha1sum
kill $! $server
wait
