# Usage: sh -c THIS sh FILE SECONDS
# The first process of a container or of an array's task. It lasts as long as the agent, which writes
# its process id to FILE, so that the job ends by itself when its client has gone.
trap 'rm -f "$1"' EXIT
trap 'exit 143' TERM
pause() { sleep 1 & wait $!; }
left=$2
until [ -s "$1" ]; do
    [ "$left" -gt 0 ] || exit 1
    left=$((left - 1))
    pause
done
read -r agent <"$1"
while [ -d "/proc/$agent" ]; do pause; done
exit 0
