# needs: chromium
echo '<body><script>document.write("drawn " + 6 * 7 + " " + Math.random())</script>' >page.html
chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
	--disable-component-update --disable-sync --user-data-dir="$PWD/profile" \
	--screenshot=page.png --dump-dom "file://$PWD/page.html" 2>log | grep 'drawn 42'
test -s page.png
