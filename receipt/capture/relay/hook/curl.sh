# Stands before curl in a suite's PATH, so that curl is refused by a closed port just as it is without the recorder.
# curl reaches the relay before it says where it wants to go, and by then it is too late to refuse it. So this asks the
# relay first. If the server is down, the answer is a proxy port that stays closed for as long as the server's does.

others= rest=$PATH:
while [[ $rest ]]; do
    folder=${rest%%:*} rest=${rest#*:}
    [[ $folder/curl -ef $0 ]] || others+=$folder:
done
PATH=${others%:}

credentials=${RECEIPT_HOOK%% *} port=${RECEIPT_HOOK#* }
port=${port%% *}
[[ $http_proxy == http://receipt:*@127.0.0.1:"$port" ]] || exec curl "$@"
[[ $no_proxy,$NO_PROXY =~ \*|localhost|127\.|::1 ]] && exec curl "$@"

urls=()
for word; do
    case $word in
    -x* | -K* | --config | --*proxy* | --socks* | --*unix-socket | --connect-to | --resolve) exec curl "$@" ;;
    *[[:space:]\"]*) ;;
    *://* | localhost:[0-9]* | 127.*:[0-9]* | 0.0.0.0:[0-9]* | \[::1\]:[0-9]*) urls+=("$word") ;;
    esac
done
[[ ${#urls[@]} == 1 && ($urls == http://* || $urls != *://*) ]] || exec curl "$@"

# curl inherits this connection, so the relay can tell when it has ended.
if { exec 219<>"/dev/tcp/127.0.0.1/$port"; } 2>/dev/null; then
    printf 'KNOCK %s HTTP/1.1\r\nProxy-Authorization: Basic %s\r\n\r\n' "$urls" "$credentials" >&219
    read -r -t 5 -u 219 door && [[ $door == [1-9]* ]] && http_proxy=${http_proxy%:*}:$door
fi
exec curl "$@"
