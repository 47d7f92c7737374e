# The container's end of the tunnel. $1 is the port, and $2 the source of listener.py, which is
# faster and takes over if it can. Otherwise this needs Perl, as Debian has, or BusyBox, as Alpine.
port=$1
if python3 -I -S -c 'import socket; socket.create_server' 2>/dev/null; then
  exec python3 -I -S -c "$2" "$port"
fi

PATH=$PATH:/usr/bin:/bin
mkdir /dev/shm/.reheard-tunnel && cd /dev/shm/.reheard-tunnel || exit
exec 3>&1
# A pipe that holds one line is a lock: whoever has read that line may print.
mkfifo lock && exec 7<>lock && echo >&7

# Runs for each connection, with the socket as its input and output. Its process id is its number.
cat >connection <<'END'
exec 4<&0 5>&1 </dev/null >/dev/null 2>&1
mkfifo $$.request $$.reply
exec 6<>$$.reply
dd bs=65536 <&4 >$$.request & # BusyBox's cat would lock the pipe while it waits
reader=$!
(
  exec 4<&- 5>&-
  while :; do
    data=$(dd bs=65536 count=1 | base64 -w 0)
    read -r _ <&7
    echo "$$ $data" >&3
    echo >&7
    [ "$data" ] || break
  done
) <$$.request &
while read -r data <&6 && [ "$data" ]; do echo "$data" | base64 -d >&5; done
rm $$.request $$.reply
kill $reader
END

if perl -MIO::Socket::INET -e 1 2>/dev/null; then
  perl -MIO::Socket::INET -e '
    $SIG{CHLD} = "IGNORE";
    $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 128) or die $!;
    while ($client = $server->accept) {
      if (!fork) {
        $SIG{CHLD} = "DEFAULT";
        open STDIN, "<&", $client;
        open STDOUT, ">&", $client;
        exec "/bin/sh", "connection";
      }
      close $client;
    }' "$port" &
else
  busybox nc -ll -p "$port" -e /bin/sh connection &
fi

until grep -qs ":$(printf %04X "$port") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; do
  if ! kill -0 $! 2>/dev/null; then
    echo "it has no Python 3.8, Perl or BusyBox to reach the proxy with; add one" >&2
    exit 1
  fi
  sleep 0.01
done
echo ready

while read -r number data; do
  if [ -p "$number.reply" ]; then echo "$data" 1<>"$number.reply"; fi
done
