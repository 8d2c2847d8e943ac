# needs: nginx wrk
head -c 50000 /dev/urandom >index.html
cat >nginx.conf <<END
daemon off; worker_processes 2; pid pid; events {}
http {
	access_log access.log; sendfile on;
	client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
	server { listen 127.0.0.1:8080; root $PWD; }
}
END
nginx -p "$PWD" -c nginx.conf -e error.log &
until test -s pid; do sleep 0.05; done
wrk -t 2 -c 16 -d 1 http://127.0.0.1:8080/
kill -QUIT $!
wait $!
grep -c ' 200 50000 ' access.log
