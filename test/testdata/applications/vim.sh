# needs: vim script
printf 'ihello\033:r !date +%%N\r:%%s/l/L/g\r:wq\r' | TERM=xterm script -qec 'vim -u DEFAULTS note' /dev/null
grep heLLo note
